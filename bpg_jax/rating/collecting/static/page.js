// The forms work without this. It sends an answer until the server has it, keeps what is typed,
// and lets through only a deliberate answer to a question that has been on screen.
import { forgetKeys, listenToKeys } from "./keys.js";

const SETTLE = 500; // Milliseconds in which a press is taken to be meant for the page before.
const POLL = 2000;
const $ = (selector) => document.querySelector(selector);
const sleep = (milliseconds) => new Promise((resume) => setTimeout(resume, milliseconds));

let isSending = false;
let settling = null;
let unseen = [];

const isReady = () => !isSending && !settling;

function markReadiness() {
  for (const button of document.querySelectorAll("#answer button, nav button")) {
    button.ariaDisabled = String(!isReady());
  }
}

function settle() {
  clearTimeout(settling);
  settling = setTimeout(() => {
    settling = null;
    markReadiness();
  }, SETTLE);
  markReadiness();
}

function complain(text) {
  $("#problem").textContent = text;
  $("#problem").hidden = !text;
}

// What is typed outlives a reload, an undo and an outage. A browser may refuse to store it.
function drafts(action, box, ...value) {
  try {
    return localStorage[action](`${location.pathname} ${box.dataset.draft}`, ...value);
  } catch {
    return null;
  }
}

function noteWhatIsSeen() {
  const [top, bottom] = [$("#question")?.offsetHeight ?? 0, $(".bar")?.getBoundingClientRect().top];
  unseen = unseen.filter((reply) => {
    const box = reply.getBoundingClientRect();
    const enough = Math.min(120, box.height - 10, (bottom - top) / 2); // More than its heading.
    return Math.min(box.bottom, bottom) - Math.max(box.top, top) < enough;
  });
}

function bringIntoView(reply) {
  window.scrollBy(0, reply.getBoundingClientRect().top - ($("#question")?.offsetHeight ?? 0) - 8);
  noteWhatIsSeen();
}

// It scrolls as little as shows the replies' start, and on arrival not past the rubric at all.
function prepare(isArrival) {
  const box = $("[data-draft]");
  if (box) box.value = drafts("getItem", box) ?? box.value;
  ($("[autofocus]") ?? $("main")).focus({ preventScroll: true });
  window.scrollTo(0, $("#say") ? document.body.scrollHeight : 0);
  unseen = [...document.querySelectorAll(".reply")];
  if (unseen.length && !(isArrival && $("#rubric"))) {
    const { top, bottom } = $(".replies").getBoundingClientRect();
    const wanted = Math.min(bottom + 8, top + 0.45 * window.innerHeight);
    window.scrollBy(0, wanted - $(".bar").getBoundingClientRect().top);
  }
  noteWhatIsSeen();
}

function show(page) {
  const [before, after] = [document, page].map((root) => root.querySelector("#rubric"));
  if (before && after) after.open = before.open;
  document.title = page.title;
  $("main").replaceWith(page.querySelector("main"));
  forgetKeys();
  prepare(false);
  settle();
}

// A page, the server's refusal, or nothing if it is away. A proxy's own pages count as away.
async function ask(options) {
  try {
    const response = await fetch(location.href, options);
    const text = await response.text();
    const page = new DOMParser().parseFromString(text, "text/html");
    if (page.querySelector("#rating-page")) return { page };
    const isOurs = response.headers.get("content-type")?.startsWith("text/plain");
    if (isOurs && response.status >= 400 && response.status < 500) return { refusal: text };
    if (response.status === 413) return { refusal: "Not saved: the text is too long." };
  } catch {
    // It is asked again.
  }
  return {};
}

async function send(body, box) {
  for (let wait = 250; ; wait = Math.min(2 * wait, 4000)) {
    const { page, refusal } = await ask({ method: "POST", body }); // Sent twice, it counts once.
    if (page && box) drafts("removeItem", box);
    complain(page ? "" : (refusal ?? "Not saved yet. Trying again…"));
    if (page || refusal) return page;
    await sleep(wait);
  }
}

function showWorking(message) {
  $("#sent").hidden = $("#working").hidden = message === null;
  $("#sent p").textContent = message;
  window.scrollTo(0, document.body.scrollHeight);
}

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  const { target: form, submitter } = event;
  if (isSending) return;
  if (settling && form.id !== "say") return settle();
  noteWhatIsSeen();
  if (form.id === "answer" && submitter?.value !== "skip" && unseen.length) {
    complain("Read this reply too, and then answer.");
    bringIntoView(unseen[0]);
    return settle();
  }
  const body = new URLSearchParams(new FormData(form));
  if (submitter?.name) body.set(submitter.name, submitter.value);
  const box = $("[data-draft]");
  isSending = true;
  markReadiness();
  if (box) box.readOnly = true;
  if (form.id === "say") showWorking(box.value);
  const page = await send(body, box?.form === form ? box : null);
  isSending = false;
  if (page) return show(page);
  if (box) box.readOnly = false;
  if (form.id === "say") showWorking(null);
  markReadiness();
});

document.addEventListener("click", async (event) => {
  const link = event.target.closest("main a[href]");
  if (!link) return;
  event.preventDefault();
  if (isSending) return;
  history.replaceState(null, "", link.href);
  const { page } = await ask();
  complain(page ? "" : "The server is away. Try again in a moment.");
  if (page) show(page);
});

document.addEventListener("input", ({ target }) => {
  if (target.dataset.draft) drafts("setItem", target, target.value);
});
document.addEventListener("scroll", noteWhatIsSeen, { passive: true });
listenToKeys(isReady);
history.scrollRestoration = "manual";
prepare(true);

// A page with nothing to rate moves on by itself.
for (;;) {
  await sleep(POLL);
  const waiting = $("[data-waits]");
  if (!waiting || isSending) continue;
  const { page } = await ask();
  const isNew = page && page.querySelector("main").textContent !== $("main").textContent;
  if (isNew && waiting.isConnected && !isSending) show(page);
}
