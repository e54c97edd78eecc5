// The calls that win a MiniWoB++ page as it stands, or null for a page that has no expert here.
page => {
  const query = document.getElementById("query").textContent;
  const quoted = [...query.matchAll(/"([^"]*)"/g)].map(found => found[1]);
  const all = selector => [...document.querySelectorAll(selector)];
  const one = selector => all(selector)[0];
  const saying = (selector, text) => all(selector).find(element => element.textContent.trim() == text);
  const centre = element => {
    const box = element.getClientRects()[0];
    return [Math.round(box.x + box.width / 2), Math.round(box.y + box.height / 2)];
  };
  const click = element => ["click", {point_2d: centre(element)}];
  const fill = (selector, message) => [click(one(selector)), ["write", {message}]];
  const submit = () => click(one("#subbtn"));
  const listed = () => query.match(/^Select (.*) and click/)[1].split(", ");
  const boxes = () => listed().map(name => saying("label", name)).filter(Boolean).map(label => click(label.firstChild));
  const experts = {
    "click-test": () => [submit()],
    "click-button": () => [click(saying("#area button", quoted[0]))],
    "click-link": () => [click(saying(".alink", quoted[0]))],
    "click-dialog": () => [click(one("button.ui-button"))],
    "click-checkboxes": () => [...boxes(), submit()],
    "click-option": () => [...boxes(), submit()],
    "focus-text": () => [click(one("#tt"))],
    "enter-text": () => [...fill("#tt", quoted[0]), submit()],
    "enter-password": () => [...fill("#password", quoted[0]), ...fill("#verify", quoted[0]), submit()],
    "login-user": () => [...fill("#username", quoted[0]), ...fill("#password", quoted[1]), submit()],
    "scroll-text-2": () => [
      ["scroll", {direction: query.includes("top") ? "up" : "down", amount: 10, point_2d: centre(one("#text-area"))}],
      submit(),
    ],
    "drag-box": () => [
      ["drag", {start_point_2d: centre(one("#draggableSmall")), end_point_2d: centre(one("#draggableLarge"))}],
      submit(),
    ],
  };
  return experts[page]?.() ?? null;
}
