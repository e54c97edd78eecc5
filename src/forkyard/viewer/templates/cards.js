// On a phone, a table that is too wide becomes a card for each row, with the column's title beside each cell.
function stackWideTables() {
  const narrow = matchMedia("(max-width: 760px)").matches;
  for (const table of document.querySelectorAll(".wide > table:has(thead):not(.rows)")) {
    table.classList.remove("cards");
    if (!narrow || table.offsetWidth <= table.parentNode.clientWidth) continue;
    table.classList.add("cards");
    const titles = [...table.tHead.rows[0].cells].map((title) => title.textContent);
    for (const cell of table.querySelectorAll("tbody tr > *")) cell.dataset.title = titles[cell.cellIndex];
  }
}

stackWideTables();
addEventListener("resize", stackWideTables);
addEventListener("toggle", stackWideTables, true);
new MutationObserver(stackWideTables).observe(document.body, { childList: true });
