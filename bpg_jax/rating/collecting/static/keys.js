// Keys act once the typing pauses. So "10" is one rating, a key pressed twice is one press, and a
// sentence is no shortcut at all: it goes to the text box.
const PAUSE = 400; // Milliseconds.
const LONG_PAUSE = 1000; // After a "1" that may become "10", or what may become a sentence.

let keys = "";
let text = "";
let timer = null;
let wasReady = false;

const controls = () => [...document.querySelectorAll("[data-key]")];

// The letter on the key or, in a layout with other letters, the one in that place on an English one.
function keyOf({ key, code, shiftKey }) {
  const place = /^(?:Key|Digit)(.)$/.exec(code);
  return (/^[a-z0-9-]$/i.test(key) || !place || shiftKey ? key : place[1]).toLowerCase();
}

function chosen() {
  const named = (name) => controls().find((control) => control.dataset.key === name);
  return named(keys) ?? (new Set(keys).size === 1 ? named(keys[0]) : undefined);
}

function highlight(target) {
  for (const control of controls()) control.classList.toggle("chosen", control === target);
}

export function forgetKeys() {
  clearTimeout(timer);
  wasReady = false; // Whatever follows without a pause was meant for the page before.
  timer = setTimeout(reset, PAUSE);
}

function reset() {
  clearTimeout(timer);
  keys = text = "";
  highlight(null);
}

function act() {
  const target = wasReady && chosen();
  reset();
  if (target) target.click();
}

function inBox(event) {
  if (event.key === "Escape") document.querySelector("main").focus({ preventScroll: true });
  const hasKeyboard = !matchMedia("(pointer: coarse)").matches; // A phone has no Shift+Enter.
  if (event.key === "Enter" && event.target.name === "message" && hasKeyboard && !event.shiftKey) {
    event.preventDefault();
    event.target.form.requestSubmit();
  }
}

export function listenToKeys(isReady) {
  document.addEventListener("keydown", (event) => {
    if (event.ctrlKey || event.metaKey || event.altKey || event.isComposing) return;
    if (event.target.matches("textarea, input")) return inBox(event);
    if (event.key.length !== 1 || (event.key === " " && !keys)) return;
    event.preventDefault();
    if (event.repeat) return;
    if (!keys) wasReady = isReady();
    keys += keyOf(event);
    text += event.key;
    const box = document.querySelector("textarea:not([readonly])");
    const isProse = keys.length > 2 && new Set(keys).size > 1 && /[^0-9-]/.test(keys);
    if (box && (keys === box.dataset.key || isProse)) {
      box.focus();
      box.setRangeText(isProse ? text : "", box.value.length, box.value.length, "end");
      box.dispatchEvent(new Event("input", { bubbles: true }));
      return reset();
    }
    highlight(wasReady && chosen());
    const mayGrow = controls().some(({ dataset: { key } }) => key !== keys && key.startsWith(keys));
    clearTimeout(timer);
    timer = setTimeout(act, mayGrow || !chosen() ? LONG_PAUSE : PAUSE);
  });
}
