"use strict";

const TRACE_FIELDS = ["forget", "input", "output", "cell"];
const TOP_UNIT_COUNT = 8;
const SIDE_LABELS = [["a", "First text"], ["b", "Second text"]];
// The same colors as --gate-rgb, --positive-cell-rgb and --negative-cell-rgb in view.css.
const HEATMAP_RGB = { gate: [20, 140, 125], positive: [110, 90, 220], negative: [200, 60, 130] };

// String children become text nodes, so users' text is never parsed as markup.
function createElement(tag, attributes = {}, ...children) {
  const node = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("--")) node.style.setProperty(name, value);
    else if (name.startsWith("on")) node[name] = value;
    else node.setAttribute(name, value);
  }
  node.append(...children);
  return node;
}

// At least 1e-9, so that the result is a valid divisor.
const getMaxMagnitude = (values) => values.reduce((max, x) => Math.max(max, Math.abs(x)), 1e-9);
const getEffectClass = (effect) => (effect < 0 ? "negative-effect" : "positive-effect");
const getCellRows = (explanation) => [...explanation.a.trace.cell, ...explanation.b.trace.cell];
const createNote = (...children) => createElement("p", { class: "note" }, ...children);
const createSection = (title, ...children) =>
  createElement("section", {}, createElement("h2", {}, title), ...children);

function createSideBySide(explanation, createSide) {
  const sides = SIDE_LABELS.map(([key, label]) => createSide(explanation[key], label));
  return createElement("div", { class: "sides" }, ...sides);
}

function formatSigned(value, decimals = 3) {
  const magnitude = Math.abs(value).toFixed(decimals);
  return Number(magnitude) ? (value < 0 ? "−" : "+") + magnitude : magnitude;
}

function createScorePanel(explanation) {
  const { score, scale: [low, high], distance, verdict } = explanation;
  const details = verdict
    ? `Probability of a duplicate: ${explanation.duplicate_probability.toFixed(2)}. ` +
      `The embeddings alone score ${explanation.embedding_score.toFixed(3)}.`
    : `Manhattan distance ${distance.toFixed(3)}.`;
  return createElement(
    "div",
    { class: "score" },
    createElement("strong", {}, score.toFixed(3)),
    createElement(
      "div",
      {},
      verdict ? createElement("p", { class: "verdict" }, verdict) : "",
      createElement("div", { class: "gauge", "--fraction": (score - low) / (high - low) }),
      createNote(`Score, from ${low} to ${high}. ${details}`),
    ),
  );
}

// One column per link: a word of the first text above its counterpart in the second.
function createAlignmentPanel({ a, b, alignment }) {
  const createWord = (side, index) => createElement("bdi", {}, side.words[index]?.text ?? "—");
  const describeLink = (link) => {
    if (link.relation !== "unmatched") return link.relation;
    return link.a === null ? "only in second" : "only in first";
  };
  const createLinkItem = (link) =>
    createElement(
      "li",
      { class: link.relation },
      createWord(a, link.a),
      createWord(b, link.b),
      createElement("small", {}, describeLink(link)),
    );
  return createSection(
    "Alignment",
    createNote(
      "Each word of the first text, above the word of the second that the model pairs it with. " +
        "The texts differ at the highlighted words.",
    ),
    createElement("ol", { class: "alignment" }, ...alignment.map(createLinkItem)),
  );
}

function createWordPanel(explanation) {
  const words = [...explanation.a.words, ...explanation.b.words];
  const maxEffect = getMaxMagnitude(words.map((word) => word.effect));
  const createWordItem = ({ text, effect }) =>
    createElement(
      "li",
      { class: getEffectClass(effect), "--fraction": Math.abs(effect) / maxEffect },
      createElement("bdi", {}, text),
      createElement("small", {}, formatSigned(effect)),
    );
  return createSection(
    "Words",
    createNote(
      "The score minus the score without the word. A word ",
      createElement("mark", { class: "positive-effect" }, "+ raises"),
      " or ",
      createElement("mark", { class: "negative-effect" }, "− lowers"),
      " the score.",
    ),
    ...SIDE_LABELS.map(([key, label]) =>
      createElement(
        "ol",
        { class: "words", "aria-label": label },
        ...explanation[key].words.map(createWordItem),
      ),
    ),
  );
}

// Gates are in [0, 1]. The cell state is signed and unbounded, so it is divided by `cellScale`.
function createGateTable(side, label, unit, cellScale) {
  const createValueCell = (field, step) => {
    const value = side.trace[field][step][unit];
    const signClass = value < 0 ? "negative-cell" : "positive-cell";
    const attributes =
      field === "cell"
        ? { class: `bar ${signClass}`, "--fraction": Math.abs(value) / cellScale }
        : { class: "bar", "--fraction": value };
    return createElement("td", attributes, value.toFixed(2).replace("-", "−"));
  };
  const headers = [label, ...TRACE_FIELDS].map((text) => createElement("th", { scope: "col" }, text));
  const rows = side.steps.map((text, step) =>
    createElement(
      "tr",
      {},
      createElement("th", { scope: "row", title: text }, createElement("bdi", {}, text)),
      ...TRACE_FIELDS.map((field) => createValueCell(field, step)),
    ),
  );
  return createElement(
    "table",
    {},
    createElement("thead", {}, createElement("tr", {}, ...headers)),
    createElement("tbody", {}, ...rows),
  );
}

// One pixel per unit (x) and step (y); the style sheet scales the canvas.
function createHeatmap(rows, field, cellScale, selectUnit) {
  const [width, height] = [rows[0].length, rows.length];
  const canvas = createElement("canvas", {
    width,
    height,
    role: "img",
    "aria-label": `${field}, for every unit and word`,
    onclick: (event) =>
      selectUnit(Math.min(width - 1, Math.floor((event.offsetX / canvas.clientWidth) * width))),
  });
  const image = new ImageData(width, height);
  const scale = field === "cell" ? cellScale : 1;
  rows.flat().forEach((value, index) => {
    const rgb = HEATMAP_RGB[field !== "cell" ? "gate" : value < 0 ? "negative" : "positive"];
    image.data.set([...rgb, (255 * Math.abs(value)) / scale], 4 * index);
  });
  canvas.getContext("2d").putImageData(image, 0, 0);
  return createElement("div", { class: "heatmap" }, canvas);
}

function createHeatmapPanel(explanation, selectUnit) {
  // Scaled by the 95th percentile, since a few cell states grow far larger than the rest.
  const magnitudes = Float32Array.from(getCellRows(explanation).flat(), Math.abs);
  const cellScale = magnitudes.sort()[Math.floor(0.95 * magnitudes.length)] || 1;
  const createGrid = (side, label) =>
    createElement(
      "div",
      { class: "heatmap-grid" },
      ...[label, ...TRACE_FIELDS].map((text) => createElement("b", {}, text)),
      createElement(
        "div",
        {},
        ...side.steps.map((text) => createElement("bdi", { title: text }, text)),
      ),
      ...(side.steps.length ? TRACE_FIELDS : []).map((field) =>
        createHeatmap(side.trace[field], field, cellScale, selectUnit),
      ),
    );
  return createSection(
    "Every unit",
    createNote(
      `All ${explanation.units.length} units, left to right. A stronger color is a larger gate ` +
        "or cell value. Click a column to see that unit above.",
    ),
    createSideBySide(explanation, createGrid),
  );
}

// Returns the panel, and the function that shows one unit's gates in it.
function createUnitPanel(explanation, selectUnit) {
  const maxEffect = getMaxMagnitude(explanation.units.map((unit) => unit.effect));
  const buttons = explanation.units.slice(0, TOP_UNIT_COUNT).map(({ number, effect }) =>
    createElement(
      "button",
      {
        type: "button",
        value: number,
        class: getEffectClass(effect),
        "--fraction": Math.abs(effect) / maxEffect,
        onclick: () => selectUnit(number),
      },
      `unit ${number}`,
      createElement("small", {}, formatSigned(effect, 4)),
    ),
  );
  const dropdown = createElement(
    "select",
    { onchange: () => selectUnit(Number(dropdown.value)) },
    ...explanation.units.map((_, index) => createElement("option", {}, String(index))),
  );
  const gateTables = createElement("div");
  const panel = createSection(
    "Hidden units and their gates",
    createNote("The units with the largest effect on the embeddings. Select one to see its gates."),
    createElement(
      "div",
      { class: "units" },
      ...buttons,
      createElement("label", {}, "Any unit ", dropdown),
    ),
    gateTables,
  );
  function showUnit(unit) {
    dropdown.value = unit;
    for (const button of buttons) button.setAttribute("aria-pressed", Number(button.value) === unit);
    const cellScale = getMaxMagnitude(getCellRows(explanation).map((row) => row[unit]));
    const isBackward = explanation.directions === 2 && 2 * unit >= explanation.units.length;
    gateTables.replaceChildren(
      createNote(
        `Unit ${unit} runs from the ${isBackward ? "last word up" : "first word down"}. ` +
          "Forget is the fraction of the cell that is kept, input the fraction of the candidate " +
          "that is added to it, and output the fraction that is passed on.",
      ),
      createSideBySide(explanation, (side, label) => createGateTable(side, label, unit, cellScale)),
    );
  }
  return [panel, showUnit];
}

// Returns the function that renders an explanation into `root`. The selected unit persists, and so
// does whether the gates are shown. They start hidden where there is an alignment to read first.
function createExplanationView(root, selectedUnit = null) {
  let gates;
  return (explanation) => {
    const selectUnit = (unit) => showUnit((selectedUnit = unit));
    const [unitPanel, showUnit] = createUnitPanel(explanation, selectUnit);
    showUnit(selectedUnit ?? explanation.units[0].number);
    gates = createElement(
      "details",
      (gates?.open ?? !explanation.alignment) ? { open: "" } : {},
      createElement("summary", {}, "The LSTM's hidden units and gates"),
      unitPanel,
      createHeatmapPanel(explanation, selectUnit),
    );
    root.replaceChildren(
      createScorePanel(explanation),
      explanation.alignment ? createAlignmentPanel(explanation) : "",
      createWordPanel(explanation),
      gates,
    );
  };
}
