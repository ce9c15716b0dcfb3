// Draws the charts, and on a served page fetches it anew and changes only what differs.
// The server writes all the words; a chart's figures come in its data-chart attribute.
"use strict";

const REFRESH_MS = 2000;
const PATIENCE_MS = 6000;
const settings = document.currentScript.dataset;
const dark = matchMedia("(prefers-color-scheme: dark)");
const colour = (name) => getComputedStyle(document.body).getPropertyValue(`--${name}`).trim();

// Early bounds are huge, so the axis is fitted to the last ones, and the rest runs off it.
function valueAxis(chart) {
  const last = [chart.estimate, chart.lower, chart.upper].map((values) => values.at(-1));
  const shown = [...last, ...chart.edges.map((edge) => edge.at), chart.effect ? 0 : null];
  const known = shown.filter((value) => value !== null);
  const [least, most] = [Math.min(...known), Math.max(...known)];
  const room = (most - least || Math.abs(most) || 0.01) * (chart.kind === "trail" ? 0.55 : 0.25);
  const factor = chart.unit ? 100 : 1;
  const range = [(least - room) * factor, (most + room) * factor];
  const off = [2 * range[0] - range[1], 2 * range[1] - range[0]];
  const scaled = (values, end) =>
    values.map((v) => (v === null ? off[end] : Math.max(off[0], Math.min(off[1], v * factor))));
  return {
    range,
    factor,
    estimate: chart.estimate.map((value) => value * factor),
    lower: scaled(chart.lower, 0),
    upper: scaled(chart.upper, 1),
    axis: {
      range,
      nticks: 6,
      ticksuffix: chart.unit,
      tickformat: chart.effect ? "+,~r" : ",~r",
      labelalias: { [`+0${chart.unit}`]: "0" },
      zeroline: chart.effect,
    },
  };
}

// The margin's line and the zone beyond it, along the axis that holds the values.
function edgeMarks(chart, values, along) {
  const across = along === "y" ? "x" : "y";
  const span = { [`${across}ref`]: "paper", [`${across}0`]: 0, [`${across}1`]: 1 };
  const from = (start, end) => ({ ...span, [`${along}0`]: start, [`${along}1`]: end });
  const shapes = [];
  const annotations = [];
  for (const edge of chart.edges) {
    const at = edge.at * values.factor;
    const end = values.range[edge.harm > 0 ? 1 : 0];
    shapes.push(
      { type: "rect", ...from(at, end), fillcolor: colour("zone"), line: { width: 0 }, layer: "below" },
      { type: "line", ...from(at, at), line: { color: colour("stop"), width: 1.5, dash: "5px,4px" } },
    );
    const place = along === "y"
      ? { x: 1, xref: "paper", xanchor: "left", y: at, align: "left", text: edge.label.replace(" ", "<br>") }
      : { x: at, y: 1, yref: "paper", yanchor: "bottom", text: edge.label };
    annotations.push({ ...place, showarrow: false, font: { color: colour("stop") } });
  }
  return { shapes, annotations };
}

function spelled(chart, value, factor) {
  if (value === null) return "unbounded";
  const signDisplay = chart.effect ? "exceptZero" : "auto";
  return (value * factor).toLocaleString("en", { maximumSignificantDigits: 3, signDisplay }) + chart.unit;
}

function trail(chart, width) {
  const values = valueAxis(chart);
  const place = (at) => (chart.timed ? new Date(at).toISOString().slice(0, -1) : at);
  const x = chart.x.map(place);
  const { shapes, annotations } = edgeMarks(chart, values, "y");
  const upright = (at, line) => ({ type: "line", x0: place(at), x1: place(at), yref: "paper", y0: 0, y1: 1, line });
  const label = (at, text, more) => ({ x: place(at), yref: "paper", text, showarrow: false, ...more });
  const pixel = (at) => ((at - chart.x[0]) / (chart.x.at(-1) - chart.x[0])) * (width - 90);
  chart.stages.forEach((stage, number) => {
    if (number) shapes.push(upright(stage.at, { color: colour("faint"), width: 1, dash: "1px,3px" }));
    const next = chart.stages[number + 1];
    const room = pixel(next ? next.at : chart.x.at(-1)) - pixel(stage.at);
    if (room > 28) annotations.push(label(stage.at, stage.label, { y: 1, yanchor: "bottom", xanchor: "left" }));
  });
  if (chart.fell) {
    const xanchor = pixel(chart.fell.at) > width / 2 ? "right" : "left";
    shapes.push(upright(chart.fell.at, { color: colour("ink"), width: 1 }));
    annotations.push(label(chart.fell.at, chart.fell.label, { y: 0, yanchor: "bottom", xanchor, font: { color: colour("ink") } }));
  }
  const text = x.map((_, at) => {
    const [estimate, lower, upper] = [chart.estimate, chart.lower, chart.upper].map((all) => spelled(chart, all[at], values.factor));
    return `${estimate} (${lower} to ${upper})`;
  });
  // While both bounds are off the chart the estimate is only noise, unless it is all there is.
  const bounded = (at) => values.lower[at] > values.range[0] || values.upper[at] < values.range[1];
  const first = x.findIndex((_, at) => bounded(at));
  const y = values.estimate.map((value, at) => (at < first && first < x.length / 2 ? null : value));
  const bound = { x, mode: "lines", line: { width: 0 }, hoverinfo: "skip" };
  return {
    data: [
      { ...bound, y: values.lower },
      { ...bound, y: values.upper, fill: "tonexty", fillcolor: colour("band") },
      { x, y, text, mode: "lines", hoverinfo: "x+text", line: { color: colour("line"), width: 2 } },
    ],
    xaxis: {
      type: chart.timed ? "date" : "linear",
      range: [x[0], place(chart.x.at(-1) + (chart.x.at(-1) - chart.x[0]) / 100)],
      ticksuffix: chart.timed ? "" : " events",
      tickformatstops: chart.timed ? TIME_TICKS : [],
      hoverformat: chart.timed ? "%b %-d, %H:%M:%S UTC" : ",",
      nticks: Math.max(5, Math.floor(width / 75)),
      tickangle: 0,
      showgrid: false,
    },
    yaxis: values.axis,
    margin: { l: 4, r: chart.edges.length ? 48 : 8, t: 20, b: 22 },
    shapes,
    annotations,
  };
}

const TIME_TICKS = [
  { dtickrange: [null, 59_999], value: "%H:%M:%S" },
  { dtickrange: [60_000, 86_399_999], value: "%H:%M" },
  { dtickrange: [86_400_000, null], value: "%b %-d" },
];

function interval(chart) {
  const values = valueAxis(chart);
  const ends = [values.lower.at(-1), values.upper.at(-1)];
  const marker = { color: colour("line"), size: 11 };
  return {
    data: [
      { x: ends, y: [0, 0], mode: "lines", line: { color: colour("band"), width: 22 }, hoverinfo: "skip" },
      { x: [values.estimate.at(-1)], y: [0], mode: "markers", marker, hoverinfo: "skip" },
    ],
    xaxis: values.axis,
    yaxis: { visible: false, range: [-1, 1] },
    ...edgeMarks(chart, values, "x"),
  };
}

function reliability(chart) {
  const axis = (text) => ({ range: [-0.03, 1.03], tickformat: ".0%", title: { text, standoff: 8 } });
  const error_y = {
    array: chart.upper.map((upper, at) => upper - chart.estimate[at]),
    arrayminus: chart.lower.map((lower, at) => chart.estimate[at] - lower),
  };
  return {
    data: [
      { x: [0, 1], y: [0, 1], mode: "lines", line: { color: colour("faint"), width: 1, dash: "5px,4px" }, hoverinfo: "skip" },
      { x: chart.x, y: chart.estimate, error_y, mode: "markers", marker: { color: colour("line"), size: 9 }, hoverinfo: "x+y" },
    ],
    xaxis: axis("Stated"),
    yaxis: axis("Observed"),
  };
}

let library = window.Plotly && Promise.resolve();

function loadLibrary() {
  library ??= new Promise((resolve, reject) => {
    const script = Object.assign(document.createElement("script"), { src: settings.library });
    script.onload = resolve;
    script.onerror = () => {
      library = null; // The next refresh tries again.
      script.remove();
      reject();
    };
    document.head.append(script);
  });
  return library;
}

async function draw(element) {
  try {
    await loadLibrary();
  } catch {
    return;
  }
  const [width, height] = [element.clientWidth, element.clientHeight];
  const state = [element.dataset.chart, width, dark.matches].join();
  if (!width || element.drawn === state) return;
  element.drawn = state;
  const chart = JSON.parse(element.dataset.chart);
  const { data, xaxis, yaxis, ...marks } = { trail, interval, reliability }[chart.kind](chart, width);
  const axis = { fixedrange: true, automargin: true, zeroline: false, gridcolor: colour("rule"), zerolinecolor: colour("faint") };
  const layout = {
    margin: { l: 4, r: 16, t: 20, b: 22 },
    ...marks,
    width,
    height,
    xaxis: { ...axis, ticklabelstandoff: 4, ...xaxis },
    yaxis: { ...axis, ticklabelstandoff: 4, ...yaxis },
    font: { family: getComputedStyle(element).fontFamily, size: 11, color: colour("faint") },
    hoverlabel: { bgcolor: colour("panel"), font: { color: colour("ink") } },
    hovermode: "x",
    dragmode: false,
    showlegend: false,
    paper_bgcolor: "rgba(0,0,0,0)",
    plot_bgcolor: "rgba(0,0,0,0)",
  };
  await Plotly.react(element, data, layout, { displayModeBar: false });
}

// A contract may have 200 metrics: only charts near the screen are drawn.
function drawCharts() {
  for (const element of document.querySelectorAll("[data-chart]")) {
    const { top, bottom } = element.getBoundingClientRect();
    if (top < 4 * innerHeight && bottom > -innerHeight) draw(element);
  }
}

// Nodes that stay keep their focus, their selection and their open state.
function patch(old, fresh) {
  const isChart = (node) => Boolean(node.dataset?.chart);
  if (old.nodeName !== fresh.nodeName || isChart(old) !== isChart(fresh)) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.nodeValue !== fresh.nodeValue) old.nodeValue = fresh.nodeValue;
    return;
  }
  if (isChart(old) && old.drawn) fresh.classList.add("js-plotly-plot");
  for (const name of old.getAttributeNames()) {
    if (name !== "open" && !fresh.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (isChart(old)) return;
  const [olds, freshes] = [[...old.childNodes], [...fresh.childNodes]];
  freshes.forEach((child, at) => (olds[at] ? patch(olds[at], child) : old.append(child)));
  for (const child of olds.slice(freshes.length)) child.remove();
}

function show(page) {
  const link = document.activeElement.closest("main a")?.getAttribute("href");
  const charts = [...document.querySelectorAll(".js-plotly-plot")];
  patch(document.querySelector("main"), page.querySelector("main"));
  for (const chart of charts) if (!chart.isConnected) Plotly.purge(chart);
  // Experiments change places with their verdicts, and the focus must go with its own.
  if (link) document.querySelector(`main a[href="${CSS.escape(link)}"]`)?.focus({ preventScroll: true });
  if (document.title !== page.title) {
    document.title = document.getElementById("announcer").textContent = page.title;
  }
  drawCharts();
}

let heard = new Date();

function showConnection(away) {
  if (away === document.body.classList.contains("away")) return;
  const banner = document.getElementById("lost");
  document.body.classList.toggle("away", away);
  document.getElementById("pulse").textContent = away ? "Offline" : "Live";
  banner.hidden = !away;
  banner.textContent = `The monitor is not answering. This is what it said at ${heard.toLocaleTimeString()}, which may no longer hold. Trying again.`;
  if (away) document.title = `Offline. ${document.title}`;
}

async function refresh() {
  try {
    const answer = await fetch(location.href, { cache: "no-store", signal: AbortSignal.timeout(PATIENCE_MS) });
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    // A proxy's error page, or its log-in form, is no word from the monitor.
    if (!page.getElementById("pulse")) throw new Error("not the monitor's page");
    heard = new Date();
    showConnection(false);
    show(page);
  } catch {
    showConnection(true);
  }
  setTimeout(refresh, REFRESH_MS);
}

addEventListener("resize", drawCharts);
addEventListener("scroll", drawCharts, { passive: true });
dark.addEventListener("change", drawCharts);
drawCharts();
if ("live" in settings) setTimeout(refresh, REFRESH_MS);
