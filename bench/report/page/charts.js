// The charts of a report, as Chart.js configurations.
"use strict";

const COLOURS = {
  full: "#1c2430",
  dense: "#c2453a",
  ideal: "#8a94a3",
  causal: "#1f66b8",
  window: "#1d9470",
  prefix: "#8a55c4",
  padding: "#e08a14",
  "block-sparse": "#d0569b",
  chunked: "#7a6a1f",
  "top-k": "#00b4e6",
  none: "#1c2430",
};
const DASHED = { borderDash: [6, 4], pointRadius: 0, borderWidth: 1.5 };

const tokens = (experiment) => experiment.shape.keys;
const masked = (experiment) => experiment.contenders.at(-1);
const isDecode = (experiment) => masked(experiment).gbps !== null;

function line(label, colour, items, x, y, style = {}) {
  const data = items.map((item) => ({ x: x(item), y: y(item) }));
  return { label, data, borderColor: colour, backgroundColor: colour, borderWidth: 2, ...style };
}

// A measured line inside the band of its interval.
function banded(label, colour, items, x, speedup) {
  const edge = { backgroundColor: colour + "30", borderWidth: 0, pointRadius: 0 };
  return [
    line(label, colour, items, x, (item) => speedup(item).median),
    line("", colour, items, x, (item) => speedup(item).low, edge),
    line("", colour, items, x, (item) => speedup(item).high, { ...edge, fill: "-1" }),
  ];
}

function frame(type, title, data, scales) {
  const plugins = {
    title: { display: true, text: title, align: "start", color: COLOURS.full, font: { size: 15 } },
    subtitle: { align: "start", padding: { bottom: 12 } },
    legend: { position: "bottom", labels: { boxWidth: 18, boxHeight: type === "bar" ? 10 : 0, filter: (item) => item.text } },
    tooltip: { filter: (item) => item.dataset.label },
  };
  return { type, data, options: { animation: false, maintainAspectRatio: false, plugins, scales } };
}

// A logarithmic axis with ticks at just these values.
function logAxis(text, values) {
  return {
    type: "logarithmic",
    title: { display: true, text },
    min: Math.min(...values) / 1.08,
    max: Math.max(...values) * 1.08,
    afterBuildTicks: (axis) => (axis.ticks = values.map((value) => ({ value }))),
    ticks: { callback: String },
  };
}

function powersAround(base, values) {
  const power = (value) => Math.log(value) / Math.log(base);
  const first = Math.floor(power(Math.min(...values)) + 0.1);
  const last = Math.ceil(power(Math.max(...values)) - 0.1);
  return Array.from({ length: last - first + 1 }, (_, i) => +(base ** (first + i)).toPrecision(6));
}

function roundUp(value) {
  const step = 10 ** Math.floor(Math.log10(value)) / 2;
  return Math.ceil(value / step) * step;
}

// `logBase` makes the vertical axis logarithmic.
function lines(title, xText, yText, datasets, logBase) {
  const points = datasets.flatMap((dataset) => dataset.data);
  if (!points.length) return null;
  // The edges of bands are left out of the scale, so that one wild interval flattens nothing.
  const ys = datasets.filter((set) => set.borderWidth).flatMap((set) => set.data.map((point) => point.y));
  const x = logAxis(xText, [...new Set(points.map((point) => point.x))].sort((a, b) => a - b));
  let y = { beginAtZero: true, max: roundUp(1.1 * Math.max(...ys)), title: { display: true, text: yText } };
  if (logBase) {
    y = logAxis(yText, powersAround(logBase, ys));
    y.min = Math.min(y.min, ...ys);
    y.max = Math.max(y.max, ...ys);
  }
  return frame("line", title, { datasets }, { x, y });
}

function bars(title, xText, contenders, series) {
  if (!contenders.length) return null;
  const datasets = series.map(([label, backgroundColor, x]) => ({
    label,
    backgroundColor,
    data: contenders.map(x),
    maxBarThickness: 28,
  }));
  const y = { grid: { display: false }, ticks: { autoSkip: false } };
  const scales = { x: { title: { display: true, text: xText } }, y };
  const chart = frame("bar", title, { labels: contenders.map((entry) => entry.name), datasets }, scales);
  chart.options.indexAxis = "y"; // so that the names read across
  return chart;
}

function byMask(experiments) {
  const names = [...new Set(experiments.map((experiment) => experiment.mask.name))];
  return names.map((name) => [name, experiments.filter((each) => each.mask.name === name)]);
}

function maskCharts(experiments) {
  if (!experiments.length) return [];
  const series = byMask(experiments);
  const [name, first] = series[0];
  const latency = (label, colour, items, entry) =>
    line(label, colour, items, tokens, (each) => each.contenders[entry].median_ms);
  const speedup = lines(`Speedup of ${name} over full attention`, "tokens", "times as fast", [
    ...banded("measured, with its interval", COLOURS[name], first, tokens, (e) => masked(e).speedup),
    line("ideal by pairs", COLOURS.full, first, tokens, (e) => e.pair_ratio, DASHED),
    line("ideal by tiles", COLOURS.ideal, first, tokens, (e) => e.tile_ratio, DASHED),
    line("dense, then masked", COLOURS.dense, first, tokens, (e) => e.contenders[1].speedup.median),
  ]);
  const everyMask = series.flatMap(([mask, items]) => [
    ...banded(mask, COLOURS[mask], items, tokens, (e) => masked(e).speedup),
    line("", COLOURS[mask], items, tokens, (e) => e.pair_ratio, DASHED),
  ]);
  const growth = series.map(([mask, items]) => latency(mask, COLOURS[mask], items, 2));
  const rates = [
    line("full", COLOURS.full, first, tokens, (e) => e.contenders[0].gflops),
    line(name, COLOURS[name], first, tokens, (e) => masked(e).gflops),
    line("probed peak", COLOURS.ideal, first, tokens, (e) => masked(e).peak_gflops, DASHED),
  ];
  return [
    ["masks", "speedup", speedup],
    ["masks", "masks", lines("Every mask (dashed: ideal by pairs)", "tokens", "times as fast as full", everyMask, 2)],
    ["growth", "latency", lines("Prefill latency", "tokens", "ms", [latency("full", COLOURS.full, first, 0), ...growth], 10)],
    ["limits", "gflops", lines("Arithmetic rate", "tokens", "GFLOP/s", rates)],
  ];
}

function sharingCharts(experiments) {
  const speedup = lines("Speedup of a shared prefix over private keys", "context", "times as fast", [
    ...banded("measured, with its interval", COLOURS.causal, experiments, tokens, (e) => masked(e).speedup),
    line("ideal by bytes", COLOURS.full, experiments, tokens, (e) => e.byte_ratio, DASHED),
  ]);
  return [["sharing", "sharing", speedup]];
}

function decodeCharts(experiments) {
  const each = (y) => byMask(experiments).map(([mask, items]) => line(mask, COLOURS[mask], items, tokens, y));
  const probed = byMask(experiments)[0]?.[1] ?? [];
  const limit = line("plain read", COLOURS.ideal, probed, tokens, (e) => masked(e).peak_gbps, DASHED);
  return [
    ["decode", "decode", lines("Latency of one step", "context", "ms", each((e) => masked(e).median_ms), 10)],
    ["decode", "bandwidth", lines("K and V read", "context", "GB/s", [...each((e) => masked(e).gbps), limit])],
  ];
}

function modelCharts(model) {
  const totals = (title, xText, items) => {
    const points = (label, colour, some, style) => line(label, colour, some, (t) => t.tokens, (t) => t.ms, style);
    const noisy = items.filter((total) => total.noisy);
    const crosses = points("× too noisy to quote", COLOURS.dense, noisy, { showLine: false, pointStyle: "crossRot", pointRadius: 8 });
    return lines(title, xText, "ms", [points("all layers", COLOURS.causal, items), ...(noisy.length ? [crosses] : [])], 10);
  };
  if (!model) return [];
  return [
    ["model", "prompt", totals("Attention per prompt", "tokens", model.per_prompt)],
    ["model", "token", totals("Attention per generated token", "context", model.per_generated_token)],
  ];
}

function cacheCharts(experiments) {
  return experiments.map((experiment) => {
    const [name, colour] = isDecode(experiment) ? ["token", COLOURS.window] : ["prompt", COLOURS.causal];
    const series = [["median", colour, (entry) => entry.median_ms]];
    return ["caches", `cache-${name}`, bars(`One layer, for a ${name}`, "ms", experiment.contenders, series)];
  });
}

function machineCharts(measured) {
  const contenders = (section, keep = () => true) => measured(section).filter(keep).flatMap((e) => e.contenders);
  const bandwidths = [
    ["measured", COLOURS.window, (entry) => entry.gbps],
    ["plain read on all threads", "#c9cfd8", (entry) => entry.peak_gbps],
  ];
  const rates = [
    ["measured", COLOURS.causal, (entry) => entry.gflops],
    ["probed peak", "#c9cfd8", (entry) => entry.peak_gflops],
  ];
  const tuned = measured("tuning").map((e) => ({ ...masked(e), name: isDecode(e) ? "decode" : "prefill" }));
  return [
    ["isa", "isa", bars("Each instruction set", "GFLOP/s", contenders("isa"), rates)],
    ["threads", "threads", bars("Prefill by thread count", "GFLOP/s", contenders("threads", (e) => !isDecode(e)), rates)],
    ["threads", "decode-threads", bars("Decode by thread count", "GB/s", contenders("threads", isDecode), bandwidths)],
    ["tuning", "tuning", bars("Speedup of tuned over default", "times as fast", tuned, [["measured", COLOURS.causal, (entry) => entry.speedup.median]])],
  ];
}

// Triples of a section of the page, the chart's name and its configuration.
function chartsOf(report) {
  const measured = (section) => report.experiments.filter((e) => e.section === section && e.rounds);
  return [
    ...maskCharts(measured("masks")),
    ...sharingCharts(measured("sharing")),
    ...decodeCharts(measured("decode")),
    ...modelCharts(report.model),
    ...cacheCharts(measured("caches")),
    ...machineCharts(measured),
  ].filter(([, , configuration]) => configuration);
}
