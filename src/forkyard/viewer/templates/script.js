// The theme, the keys and following a live run. Every page can be read without it.
const root = document.documentElement;
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

try {
  if (localStorage.theme) root.dataset.theme = localStorage.theme;
} catch {} // a file may have no storage
document.getElementById("theme").onclick = () => {
  const dark = root.dataset.theme ? root.dataset.theme == "dark" : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = dark ? "light" : "dark";
  try {
    localStorage.theme = root.dataset.theme;
  } catch {}
};

function moveInGrid(cell, key) {
  const rows = all(".cells").filter((row) => row.querySelector("a"));
  const y = rows.indexOf(cell.parentNode);
  const x = all("a", rows[y]).indexOf(cell);
  const [down, right] = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[key];
  const cells = all("a", rows[y + down] ?? rows[y]);
  return cells[Math.max(0, Math.min(x + right, cells.length - 1))];
}

// From the step that has the focus if it is in sight, and otherwise from the top of the window.
function nextStep(by) {
  const steps = all("section.beat").filter((step) => step.checkVisibility());
  const edge = parseFloat(getComputedStyle(root).scrollPaddingTop) - 2;
  const current = document.activeElement.closest("section.beat");
  const box = current?.getBoundingClientRect();
  const above = steps.filter((step) => step.getBoundingClientRect().top < edge);
  const inSight = box && box.bottom > edge && box.top < innerHeight;
  const step = steps[inSight ? steps.indexOf(current) + by : above.length - (by < 0)];
  step?.scrollIntoView();
  return step;
}

// A term shows its meaning while it has the pointer or the focus, which a touch gives it too.
function showMeaning(term) {
  const meaning = document.getElementById("meaning");
  meaning.hidden = !term;
  if (!term) return;
  meaning.textContent = term.getAttribute("aria-description");
  const { left, top, bottom } = term.getBoundingClientRect();
  const below = bottom + meaning.offsetHeight + 12 < innerHeight;
  meaning.style.left = `${Math.max(8, Math.min(left, root.clientWidth - meaning.offsetWidth - 8))}px`;
  meaning.style.top = `${scrollY + (below ? bottom + 6 : top - meaning.offsetHeight - 6)}px`;
}
for (const type of ["focusin", "mouseover"]) addEventListener(type, ({ target }) => showMeaning(target.closest?.("dfn")));
addEventListener("focusout", () => showMeaning());

addEventListener("keydown", (event) => {
  const { key, target } = event;
  if (key == "Escape") showMeaning();
  if (key == "Escape" && target.matches("main form *")) target.blur();
  if (event.ctrlKey || event.metaKey || event.altKey || target.matches("input:not([type=checkbox]), select")) return;
  const bound = all("[data-key]").find((element) => element.dataset.key == key);
  let focus;
  if (key.startsWith("Arrow") && target.matches(".cells a")) focus = moveInGrid(target, key);
  else if (key == "j" || key == "k") focus = nextStep(key == "j" ? 1 : -1);
  else if (bound?.matches("input")) focus = bound;
  else if (bound) bound.click();
  else if (key == "g") focus = document.querySelector(".grid .cells a");
  focus?.focus();
  if (focus || bound) event.preventDefault();
});

// Tab stops once in each row of attempts, and the arrows reach the rest.
function oneStopInEachRow() {
  for (const cell of all(".cells a + a")) cell.tabIndex = -1;
}

function openTarget() {
  document.getElementById(location.hash.slice(1))?.closest("details")?.setAttribute("open", "");
}

// A name for each element that outlasts an update: its place among its like, under the nearest id or row.
function named(main) {
  const names = new Map();
  const counts = {};
  for (const element of all("details, pre, table, div, section, a, dfn, summary", main)) {
    const holder = element.closest("[id], [data-row]");
    const kind = `${holder.id || holder.dataset.row} ${element.tagName} ${element.getAttribute("href") ?? element.classList[0]}`;
    counts[kind] = (counts[kind] ?? 0) + 1;
    names.set(`${kind} ${counts[kind]}`, element);
  }
  return names;
}

function keepRowOrder(main, fresh) {
  const name = (row) => `${row.closest("section")?.id} ${row.dataset.row}`;
  const places = new Map(all("[data-row]", main).map((row, place) => [name(row), place]));
  const place = (row) => places.get(name(row)) ?? Number.MAX_SAFE_INTEGER;
  for (const body of all("tbody:has(> [data-row])", fresh)) {
    body.append(...[...body.children].sort((one, other) => place(one) - place(other)));
  }
}

function replaceMain(fresh) {
  const main = document.querySelector("main");
  const { activeElement } = document;
  const before = [...named(main)].map(([name, old]) => [name, old, old.scrollLeft, old.scrollTop]);
  const chosen = all("form :is(select, [type=search])", main);
  const position = [scrollX, scrollY];
  keepRowOrder(main, fresh);
  const now = named(fresh);
  for (const [name, old] of before) if (old.matches("details")) now.get(name)?.toggleAttribute("open", old.open);
  main.replaceWith(fresh);
  all("form :is(select, [type=search])", fresh).forEach((control, number) => {
    if (chosen[number]?.name == control.name && chosen[number].dataset.edited) {
      control.value = chosen[number].value;
      control.dataset.edited = true;
    }
  });
  oneStopInEachRow();
  for (const [name, old, left, top] of before) {
    if (left || top) now.get(name)?.scrollTo(left, top);
    if (old == activeElement) now.get(name)?.focus({ preventScroll: true });
  }
  scrollTo(...position);
}

async function follow() {
  const state = document.getElementById("state");
  const busy = () => document.activeElement.matches("main form *") || !getSelection().isCollapsed;
  const box = document.getElementById("follow");
  box.checked = !sessionStorage.still;
  box.onchange = () => (sessionStorage.still = box.checked ? "" : "yes");
  addEventListener("input", ({ target }) => (target.dataset.edited = true));
  let { stamp } = document.body.dataset;
  let shown = document.querySelector("main").innerHTML;
  for (let took = 0; ; ) {
    await new Promise((wake) => setTimeout(wake, 1000 + 4 * took)); // so that a heavy page leaves the run its CPU
    if (box.checked && busy()) state.textContent = "Paused";
    if (document.hidden || !box.checked || busy()) continue;
    const began = performance.now();
    try {
      const rows = all(".grid [data-row]").map((row) => row.dataset.row);
      const response = await fetch(location.href, { headers: { "x-stamp": stamp, "x-rows": rows.join(" ") } });
      state.textContent = "Live";
      if (response.status != 204) {
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        const fresh = page.querySelector("main");
        if (busy()) continue;
        stamp = page.body.dataset.stamp;
        document.title = page.title;
        if (fresh.innerHTML != shown) {
          shown = fresh.innerHTML;
          replaceMain(fresh);
        }
      }
    } catch {
      state.textContent = "Not connected";
    }
    took = performance.now() - began;
  }
}

if (document.body.dataset.stamp) follow();
oneStopInEachRow();
openTarget();
if (!location.hash && performance.getEntriesByType("navigation")[0]?.type == "navigate") document.getElementById("parting")?.scrollIntoView();
addEventListener("hashchange", openTarget);
