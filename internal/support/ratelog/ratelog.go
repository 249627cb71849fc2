// Package ratelog keeps a failure that repeats from flooding the log.
package ratelog

import (
	"context"
	"log/slog"
	"sync"
	"time"
)

const interval = 10 * time.Second

// Logger writes each message at most once in ten seconds, and then says how
// often it held that message back. Messages must be constants.
type Logger struct {
	out *slog.Logger

	mu       sync.Mutex
	messages map[string]message
}

type message struct {
	next       time.Time
	suppressed int
}

// New returns a Logger that writes to out.
func New(out *slog.Logger) *Logger {
	return &Logger{out: out, messages: map[string]message{}}
}

// Log writes a message, unless it was written a moment ago.
func (l *Logger) Log(level slog.Level, text string, attrs ...slog.Attr) {
	now := time.Now()
	l.mu.Lock()
	m := l.messages[text]
	if now.Before(m.next) {
		m.suppressed++
		l.messages[text] = m
		l.mu.Unlock()
		return
	}
	l.messages[text] = message{next: now.Add(interval)}
	l.mu.Unlock()

	if m.suppressed > 0 {
		attrs = append(attrs, slog.Int("suppressed", m.suppressed))
	}
	l.out.LogAttrs(context.Background(), level, text, attrs...)
}
