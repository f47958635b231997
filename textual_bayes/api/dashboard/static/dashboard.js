// The pages work without this script. It keeps them fresh, and posts a form without losing its file.

const byId = (id) => document.getElementById(id);
const FOCUSABLE = "a, button, summary, [tabindex]";

async function fetchPage(url, options) {
  const response = await fetch(url, { headers: { Accept: "text/html" }, ...options });
  const text = await response.text();
  if (response.headers.get("Content-Type") === "application/problem+json") {
    throw new Error(JSON.parse(text).detail);
  }
  return { response, page: new DOMParser().parseFromString(text, "text/html") };
}

// This holds each region as the server last sent it, since the page's copy changes as the user opens or types.
const sent = new Map([...document.querySelectorAll("[data-live]")].map((each) => [each.id, each.innerHTML]));

function isInUse(region) {
  const selection = getSelection();
  const typing = region.contains(document.activeElement) && document.activeElement.matches("input, select");
  const selecting = !selection.isCollapsed && region.contains(selection.anchorNode);
  return typing || selecting || region.querySelector("details[open] form") !== null;
}

async function update(fresh) {
  const region = byId(fresh.id);
  const html = fresh.innerHTML;
  if (!region || sent.get(fresh.id) === html) return;
  // Charts load before they are shown, so that they do not blink.
  document.adoptNode(fresh);
  await Promise.allSettled([...fresh.querySelectorAll("img")].map((image) => image.decode()));
  if (isInUse(region)) return;

  const focused = document.activeElement;
  const place = [...region.querySelectorAll(FOCUSABLE)].indexOf(focused);
  const open = [...region.querySelectorAll("details[open][id]")].map((details) => details.id);
  const scrolled = [...region.querySelectorAll(".scroll")].map((table) => table.scrollLeft);
  region.replaceWith(fresh);
  sent.set(fresh.id, html);
  open.forEach((id) => byId(id)?.setAttribute("open", ""));
  fresh.querySelectorAll(".scroll").forEach((table, index) => (table.scrollLeft = scrolled[index] ?? 0));
  if (place >= 0) (byId(focused.id) ?? fresh.querySelectorAll(FOCUSABLE)[place])?.focus({ preventScroll: true });
}

function report(text, isStale) {
  byId("refreshed").textContent = text;
  byId("refreshed").classList.toggle("stale", isStale);
}

async function keepFresh(seconds) {
  let paused = false;
  let time = new Date().toLocaleTimeString();
  byId("refresher").hidden = false;
  byId("pause").addEventListener("click", () => {
    paused = !paused;
    byId("pause").textContent = paused ? "Unpause" : "Pause";
  });
  report(`Updated ${time}`, false);
  while (seconds) {
    await new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
    if (paused || document.hidden) continue;
    try {
      const { response, page } = await fetchPage(location.href, { signal: AbortSignal.timeout(20_000) });
      if (response.redirected) return location.assign(response.url); // The session has ended.
      if (!response.ok) throw new Error(page.querySelector("[role=alert]")?.textContent ?? response.statusText);
      await Promise.all([...page.querySelectorAll("[data-live]")].map(update));
      seconds = Number(page.getElementById("main").dataset.refresh);
      time = new Date().toLocaleTimeString();
      report(`Updated ${time}`, false);
    } catch (error) {
      report(`Not updated since ${time}: ${error.message}`, true);
    }
  }
  byId("refresher").hidden = true;
}

function paragraph(className, textContent) {
  return Object.assign(document.createElement("p"), { className, textContent });
}

// The request of the inline form that is in flight, and the number of edits that the form has had.
let posting = null;
let edits = 0;

function setBusy(form, isBusy) {
  byId("result").ariaBusy = String(isBusy);
  form.querySelectorAll("[data-cancel]").forEach((button) => (button.hidden = !isBusy));
}

async function post(form, body) {
  posting?.controller.abort();
  const own = (posting = { controller: new AbortController(), isPreview: body.has("preview"), isStart: body.has("start") });
  const editsBefore = edits;
  setBusy(form, true);
  try {
    const { response, page } = await fetchPage(form.action, { method: "POST", body, signal: own.controller.signal });
    if (response.redirected && new URL(response.url).pathname !== "/ui/login") return location.assign(response.url);
    if (response.redirected) throw new Error("Your session has ended. Log in again in another tab, and then retry.");
    byId("result").replaceChildren(...page.getElementById("result").childNodes);
    page.querySelectorAll("[data-swap]").forEach(swap);
    if (edits !== editsBefore) outdate(form);
  } catch (error) {
    if (posting !== own) return;
    const hint = error instanceof TypeError ? ". Is the server up? If the file has changed, choose it again." : "";
    const alert = Object.assign(paragraph("alert bad", error.message + hint), { role: "alert" });
    byId("result").replaceChildren(error.name === "AbortError" ? paragraph("empty", "Cancelled.") : alert);
  }
  posting = null;
  setBusy(form, false);
  if (!body.has("columns")) byId("result").focus();
}

// Each list gets the server's options, but stays the element that it was, and so keeps the focus.
function swap(fresh) {
  for (const list of fresh.querySelectorAll("select")) {
    const old = byId(fresh.id)?.querySelector(`select[name="${list.name}"]`);
    if (!old || (list.disabled && !old.disabled && old.value)) continue;
    const value = [...list.options].some((option) => option.value === old.value) ? old.value : list.value;
    old.replaceChildren(...list.childNodes);
    Object.assign(old, { value, disabled: list.disabled });
  }
}

function postInline(event) {
  event.preventDefault();
  // A preview spends nothing, so it gives way. Anything else must not be posted twice.
  if (!posting || posting.isPreview) post(event.target, new FormData(event.target, event.submitter));
}

// An estimate or an answer must not stay beside a form that would now give another.
function outdate(form) {
  const result = byId("result");
  const old = [...result.children].filter((each) => !each.matches("[data-lasting], [data-hint], .alert.bad"));
  if (!old.length) return;
  old.forEach((each) => each.remove());
  const hint = paragraph("empty", form.dataset.changed ?? "The form has changed. Preview it again to see the cost.");
  hint.dataset.hint = "";
  result.prepend(hint);
}

// Reading a file spends nothing, so its columns and rows are shown as soon as it is chosen.
function readFile(form, isNew) {
  if (posting?.isStart || !form.querySelector("[type=file]")?.files.length) return;
  if (isNew) form.querySelectorAll("[data-swap] select").forEach((list) => (list.value = ""));
  const body = new FormData(form);
  body.set("preview", "1");
  body.set("columns", "1");
  post(form, body);
}

addEventListener("input", ({ target }) => {
  if (!target.form?.matches("[data-inline]") || target.closest("[data-keeps-result]")) return;
  edits += 1;
  outdate(target.form);
  if (target.list?.id === "names") {
    const isFree = ![...target.list.options].some((option) => option.value === target.value.trim());
    byId("name-in-use").hidden = isFree;
    if (isFree) target.form.elements.promote.value = "";
  }
});

addEventListener("change", ({ target }) => {
  if (target.matches("[data-inline] [data-reads]")) readFile(target.form, target.type === "file");
});

async function copy(button) {
  const code = byId(button.dataset.copy);
  try {
    await navigator.clipboard.writeText(code.textContent);
    button.textContent = "Copied";
  } catch {
    getSelection().selectAllChildren(code); // A page that is not served over TLS has no clipboard.
    button.textContent = "Selected";
  }
  setTimeout(() => (button.textContent = "Copy"), 2000);
}

addEventListener("click", ({ target }) => {
  if (target.matches("[data-copy]")) copy(target);
  if (target.matches("[data-cancel]")) posting?.controller.abort();
});

let isLeaving = false;

addEventListener("submit", (event) => {
  if (event.target.matches("[data-inline]")) return postInline(event);
  if (event.target.method !== "post") return;
  if (isLeaving) event.preventDefault(); // A double click must not post twice.
  isLeaving = true;
});
// The Back button restores a page just as it was left.
addEventListener("pageshow", () => {
  isLeaving = false;
  posting = null;
  byId("result")?.removeAttribute("aria-busy");
  document.querySelectorAll("[data-inline]").forEach((form) => readFile(form, false));
});
const seconds = Number(byId("main").dataset.refresh);
if (seconds) keepFresh(seconds);
