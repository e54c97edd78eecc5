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

function nextStep(by) {
  const steps = all(".beat").filter((step) => step.checkVisibility());
  return steps[steps.indexOf(document.activeElement.closest(".beat")) + by];
}

addEventListener("keydown", (event) => {
  const { key, target } = event;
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

function replaceMain(fresh) {
  const main = document.querySelector("main");
  const opened = all("details", main).map((details) => details.open);
  const { id } = document.activeElement;
  const href = main.contains(document.activeElement) && document.activeElement.getAttribute("href");
  const chosen = all("form :is(select, [type=search])", main);
  main.replaceWith(fresh);
  all("form :is(select, [type=search])", fresh).forEach((control, number) => {
    if (chosen[number]?.name == control.name && chosen[number].dataset.edited) {
      control.value = chosen[number].value;
      control.dataset.edited = true;
    }
  });
  all("details", fresh).forEach((details, number) => (details.open = opened[number]));
  const again = href ? all("a", fresh).find((link) => link.getAttribute("href") == href) : document.getElementById(id);
  oneStopInEachRow();
  again?.focus({ preventScroll: true });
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
      const response = await fetch(location.href, { headers: { "x-stamp": stamp } });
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
addEventListener("hashchange", openTarget);
