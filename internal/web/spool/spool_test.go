package spool_test

import (
	"context"
	"errors"
	"io"
	"strings"
	"testing"
	"testing/iotest"
	"time"

	"github.com/herdless/herdless/internal/rig/bubble"
	"github.com/herdless/herdless/internal/web/spool"
)

func TestReadersFollowTheBodyAsItArrives(t *testing.T) {
	bubble.Test(t, func(t *testing.T) {
		var s spool.Spool
		src, w := io.Pipe()
		go func() { _, _ = s.Fill(src, -1, 1<<20, time.Now().Add(time.Hour)) }()
		early, idle := s.Reader(t.Context()), s.Reader(t.Context())

		_, _ = io.WriteString(w, "ab")
		got := make([]byte, 2)
		if _, err := io.ReadFull(early, got); err != nil || string(got) != "ab" {
			t.Fatalf("got %q, %v", got, err)
		}
		ctx, cancel := context.WithTimeout(t.Context(), time.Second)
		defer cancel()
		if _, err := s.Wait(ctx); !errors.Is(err, context.DeadlineExceeded) {
			t.Fatalf("Wait outlived its context: %v", err)
		}

		rest := strings.Repeat("0123456789", 5000)
		_, _ = io.WriteString(w, rest)
		w.Close()
		if err := iotest.TestReader(early, []byte(rest)); err != nil {
			t.Error(err)
		}
		if err := iotest.TestReader(idle, []byte("ab"+rest)); err != nil {
			t.Error(err)
		}
	})
}

func TestFillEnds(t *testing.T) {
	cut := io.MultiReader(strings.NewReader("abc"), iotest.ErrReader(io.ErrUnexpectedEOF))
	for name, tc := range map[string]struct {
		src  io.Reader
		time time.Duration
		held string
		err  error
	}{
		"at the limit":      {strings.NewReader("abcd"), time.Hour, "abcd", nil},
		"over the limit":    {strings.NewReader("abcdefg"), time.Hour, "abcde", spool.ErrOverflow},
		"over, at its end":  {iotest.DataErrReader(strings.NewReader("abcde")), time.Hour, "abcde", spool.ErrOverflow},
		"past the deadline": {iotest.OneByteReader(strings.NewReader("abc")), -time.Hour, "a", spool.ErrOverflow},
		"cut short":         {cut, time.Hour, "abc", io.ErrUnexpectedEOF},
	} {
		var s spool.Spool
		body, err := s.Fill(tc.src, -1, 4, time.Now().Add(tc.time))
		if !errors.Is(err, tc.err) || (err == nil) != (string(body) == tc.held) {
			t.Errorf("%s: Fill gave %q, %v", name, body, err)
		}
		if held, err := io.ReadAll(s.Reader(t.Context())); string(held) != tc.held || !errors.Is(err, tc.err) {
			t.Errorf("%s: a reader got %q, %v", name, held, err)
		}
	}
}
