"use strict";

const FEW = 50;
const search = document.querySelector("input");
const tip = document.querySelector("aside");
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const words = (element) => (element.cells ? [...element.cells] : [element]).map((part) => part.textContent);

// The nth tile of either grid is the node in the nth row of its section's table.
const rowOf = new Map();
for (const grid of all(".grid")) {
  const rows = all("tbody tr", grid.closest("section"));
  [...grid.children].forEach((tile, index) => rowOf.set(tile, rows[index]));
}
const texts = new Map(all("[data-find]").map((element) => [element, words(element).join("\n").toLowerCase()]));
const openAtFirst = new Map(all("details").map((details) => [details, details.open]));

function find() {
  const query = search.value.trim().toLowerCase();
  let count = 0;
  for (const [element, text] of texts) {
    element.hidden = !text.includes(query);
    count += !element.hidden;
  }
  for (const [tile, row] of rowOf) tile.classList.toggle("found", !row.hidden);
  for (const grid of all(".grid")) {
    grid.classList.toggle("searched", query !== "");
    grid.classList.toggle("few", query !== "" && all(".found", grid).length <= FEW);
  }
  for (const [details, open] of openAtFirst) {
    const found = all("[data-find]:not([hidden])", details).length;
    details.open = query ? found > 0 && found <= FEW : open;
  }
  const matches = `${count.toLocaleString("en")} ${count === 1 ? "match" : "matches"}`;
  document.querySelector("output").textContent = query && matches;
}

search.addEventListener("input", find);

document.addEventListener("mouseover", (event) => {
  const tile = event.target.closest(".grid i");
  tip.hidden = !tile;
  if (!tile) return;
  const [name, before, after, why] = words(rowOf.get(tile));
  tip.textContent = [name, before === after ? after : `${before} → ${after}`, why].join("\n").trim();
  const box = tile.getBoundingClientRect();
  const fitsBelow = box.bottom + tip.offsetHeight + 8 < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(box.left, innerWidth - tip.offsetWidth - 24))}px`;
  tip.style.top = `${fitsBelow ? box.bottom + 8 : Math.max(0, box.top - tip.offsetHeight - 8)}px`;
});

document.addEventListener("click", (event) => {
  const tile = event.target.closest(".grid i");
  if (!tile) return;
  search.value = words(rowOf.get(tile))[0];
  find();
});
