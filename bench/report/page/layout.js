// Fills the page from its data. Text goes in as text nodes, never as markup.
"use strict";

const data = JSON.parse(document.getElementById("data").textContent);
const { report } = data;
const find = (selector) => document.querySelector(selector);
const percent = (share) => `${Math.round(100 * share)}%`;

function add(parent, tag, text = "", className = "") {
  const element = parent.appendChild(document.createElement(tag));
  element.textContent = text;
  if (className) element.className = className;
  return element;
}

function addPairs(list, pairs) {
  for (const [label, value] of pairs) {
    add(list, "dt", label);
    add(list, "dd", value);
  }
}

function addChart(parent, name, configuration, size = {}) {
  const canvas = Object.assign(add(add(parent, "div", "", "chart"), "canvas"), size);
  canvas.dataset.chart = name;
  canvas.setAttribute("role", "img");
  canvas.setAttribute("aria-label", configuration.options.plugins.title.text);
  new Chart(canvas, configuration);
}

function addTable({ topic, title, header, rows }) {
  const table = add(add(find(`#${topic}`), "div", "", "table"), "table");
  add(table, "caption", title);
  for (const cells of [header, ...rows]) {
    const row = add(table, "tr");
    for (const cell of cells) add(row, cells === header ? "th" : "td", cell);
  }
}

function addPicture(picture) {
  const SIDE = 512;
  const figure = add(find(".pictures"), "figure");
  const canvas = Object.assign(add(figure, "canvas"), { width: SIDE, height: SIDE });
  const pen = canvas.getContext("2d");
  const colour = (name) => getComputedStyle(canvas).getPropertyValue(`--${name}`);
  const keyScale = SIDE / picture.tokens;
  const rowScale = keyScale / picture.group; // a tile's rows hold the heads of a group
  pen.fillStyle = colour("skipped");
  pen.fillRect(0, 0, SIDE, SIDE);
  for (const [firstRow, rows, firstKey, keys, visible, computed] of picture.tiles) {
    const [width, height] = [keys * keyScale, rows * rowScale];
    const gap = (side) => Math.min(1, side / 8);
    pen.fillStyle = colour(visible === rows * keys ? "whole" : visible === computed ? "listed" : "mixed");
    pen.fillRect(firstKey * keyScale, firstRow * rowScale, width - gap(width), height - gap(height));
  }
  const all = picture.visible_pairs + picture.hidden_pairs;
  const caption = add(figure, "figcaption");
  add(caption, "b", picture.mask);
  caption.append(
    `${picture.tokens} tokens: ${percent(picture.visible_pairs / all)} visible, ` +
      `${percent(picture.computed_pairs / all)} computed`,
  );
}

function showReport() {
  find("#finding").textContent = report.finding;
  find("#setting").textContent = data.setting;
  find("#confidence").textContent = percent(report.confidence);
  for (const note of report.notes) add(find("#notes"), "li", note);
  addPairs(find("#facts"), data.facts);
  addPairs(find("#answers"), Object.entries(report.answers));
  addPairs(find("#settings"), Object.entries(report.settings));
  if (!find("#settings dt")) find("#apply").remove();
  if (data.masks.rows.length) addTable(data.masks);
  if (report.model || report.calls) find("#masks").before(find("#caches"));
  data.tables.forEach(addTable);
  data.pictures.forEach(addPicture);
  for (const [section, name, configuration] of chartsOf(report))
    addChart(find(`#${section} .charts`), name, configuration);
  for (const section of document.querySelectorAll("section"))
    if (!section.querySelector("canvas, table")) section.remove();
}

function showAlone([, name, configuration]) {
  document.body.replaceChildren();
  document.body.className = "alone";
  Object.assign(configuration.options.plugins.subtitle, { display: true, text: data.setting });
  configuration.options.responsive = false; // a screenshot does not wait for a resize
  addChart(document.body, name, configuration, { width: 768, height: 408 });
}

Chart.defaults.font.family = "system-ui, sans-serif";
const chosen = chartsOf(report).find(([, name]) => location.hash === `#chart=${name}`);
if (chosen) showAlone(chosen);
else showReport();
