"use strict";

const period = 1000;
const state = document.getElementById("state");
const pause = document.getElementById("pause");
let paused = false;

pause.hidden = false;
pause.addEventListener("click", () => {
  paused = !paused;
  pause.textContent = paused ? "Resume" : "Pause";
});

// A redraw would take away a key that is being copied, or a link being clicked.
let pressed = false;
addEventListener("pointerdown", (event) => { pressed = event.button === 0; });
for (const end of ["pointerup", "pointercancel", "blur"]) {
  addEventListener(end, () => { pressed = false; });
}
const held = () => paused || pressed || !getSelection().isCollapsed;

function say(text, lost = false) {
  if (state.textContent !== text) state.textContent = text;
  document.body.classList.toggle("lost", lost);
}

async function fetchPage() {
  // The origin leaves out any user and password, which fetch would refuse.
  const url = location.origin + location.pathname + location.search;
  const response = await fetch(url, { signal: AbortSignal.timeout(5000) });
  if (!response.ok) throw new Error("HTTP " + response.status);
  const page = new DOMParser().parseFromString(await response.text(), "text/html");
  if (!page.getElementById("report")) throw new Error("another page answered");
  return page;
}

function show(page) {
  const focus = document.activeElement.closest("main a")?.hash;
  document.title = page.title;
  for (const id of ["time", "report"]) {
    document.getElementById(id).replaceChildren(...page.getElementById(id).childNodes);
  }
  if (focus) document.querySelector(`main a[href="${focus}"]`)?.focus({ preventScroll: true });
}

// It goes on asking while it is held, as the plots grow only when asked.
async function refresh() {
  try {
    const page = await fetchPage();
    if (!held()) show(page);
    say(held() ? "Paused" : "");
  } catch (error) {
    say(`Not live: ${error.message}`, true);
    document.title = "not live · Herdless";
  }
  setTimeout(refresh, period);
}
setTimeout(refresh, period);
