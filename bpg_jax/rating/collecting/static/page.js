// The forms work without this. It adds keys, and sends an answer again until the server has it.
"use strict";

const problem = document.getElementById("problem");
let busy = false;

function complain(text) {
  problem.textContent = text;
  problem.hidden = !text;
}

async function post(body) {
  for (let wait = 250; ; wait = Math.min(2 * wait, 4000)) {
    try {
      const response = await fetch(location.href, { method: "POST", body });
      if (response.status < 500) return { ok: response.ok, text: await response.text() };
    } catch {
      // The server is away. Sending twice counts once.
    }
    complain("Not saved yet. Trying again…");
    await new Promise((resume) => setTimeout(resume, wait));
  }
}

function show(html) {
  const main = new DOMParser().parseFromString(html, "text/html").querySelector("main");
  const [before, after] = [document, main].map((root) => root.querySelector("#rubric"));
  if (before && after) after.open = before.open;
  document.querySelector("main").replaceWith(main);
  (main.querySelector("[autofocus]") ?? main).focus({ preventScroll: true });
  window.scrollTo(0, 0);
  (main.querySelector(".replies") ?? main.querySelector(".answer"))?.scrollIntoView({ block: "nearest" });
}

document.addEventListener("submit", async (event) => {
  event.preventDefault();
  if (busy) return;
  const body = new URLSearchParams(new FormData(event.target));
  if (event.submitter?.name) body.set(event.submitter.name, event.submitter.value);
  busy = true;
  document.body.ariaBusy = "true";
  const answer = await post(body);
  complain(answer.ok ? "" : answer.text);
  if (answer.ok) show(answer.text);
  busy = false;
  document.body.ariaBusy = "false";
});

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey || event.repeat) return;
  if (event.target.matches("textarea, input")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const key = event.key.length === 1 ? event.key.toLowerCase() : event.key;
  const target = [...document.querySelectorAll("[data-key]")].find((element) =>
    element.dataset.key.split(" ").includes(key),
  );
  if (!target) return;
  event.preventDefault();
  if (target.matches("textarea, input")) target.focus();
  else target.click();
});
