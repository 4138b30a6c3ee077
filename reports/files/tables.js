// Sorting and filtering. The report reads the same without them.
"use strict";
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const collator = new Intl.Collator(undefined, { numeric: true });

for (const heading of all("thead th")) {
  if (!heading.textContent) continue;
  const button = document.createElement("button");
  button.append(...heading.childNodes);
  heading.append(button);
  heading.addEventListener("click", () => {
    const table = heading.closest("table");
    const direction = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
    all("[aria-sort]", table).forEach((other) => other.removeAttribute("aria-sort"));
    heading.setAttribute("aria-sort", direction > 0 ? "ascending" : "descending");
    const rows = [...table.tBodies[0].rows].map((row) => {
      const cell = row.cells[heading.cellIndex];
      return { row, number: Number(cell.dataset.v), text: cell.textContent.trim() };
    });
    // A cell without a number goes last, either way.
    rows.sort((a, b) => isNaN(a.number) - isNaN(b.number) || direction * (a.number - b.number || collator.compare(a.text, b.text)));
    table.tBodies[0].append(...rows.map(({ row }) => row));
  });
}

// What a reader sees of an element, without a closed cell's details or a chart's numbers.
const words = new Map();
function wordsOf(element) {
  if (!words.has(element)) {
    const copy = element.cloneNode(true);
    all(".inside, td.n", copy).forEach((part) => part.remove());
    all("td, th, text, small", copy).forEach((part) => part.append(" "));
    const title = element.matches("tr") && element.closest("article")?.querySelector("h3");
    words.set(element, `${copy.textContent} ${title ? title.textContent : ""}`.toLowerCase());
  }
  return words.get(element);
}

const filter = document.getElementById("filter");
function applyFilter() {
  const wanted = filter.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const element of all("tbody tr, [data-filter]")) {
    element.hidden = !wanted.every((word) => wordsOf(element).includes(word));
  }
  all(".more").forEach((more) => (more.open = wanted.length > 0));
}
if (filter) {
  filter.hidden = false;
  filter.addEventListener("input", applyFilter);
}

function reveal() {
  const cell = document.getElementById(location.hash.slice(1));
  if (!cell?.matches("details")) return;
  if (cell.closest("[hidden]")) {
    filter.value = "";
    applyFilter();
  }
  cell.open = true;
  cell.scrollIntoView();
}
addEventListener("hashchange", reveal);
addEventListener("beforeprint", () => all(".more, .verdict details").forEach((more) => (more.open = true)));
reveal();
