
const EXAMPLE_PAIRS = {
  "a paraphrase": ["How do I reset my password?", "I forgot my password and need a new one"],
  "a negation": ["A man is playing a guitar", "A man is not playing a guitar"],
  "word order": ["The dog chased the cat", "The cat chased the dog"],
  "中文": ["我想取消会员", "我不想取消会员"],
};
const HIT_COUNT = 5;
const DEBOUNCE_MILLISECONDS = 60;
const TIMEOUT_MILLISECONDS = 15_000;

// Sends a POST if there is a `requestBody`, and otherwise a GET.
async function fetchJson(path, requestBody, signal) {
  const timeout = AbortSignal.timeout(TIMEOUT_MILLISECONDS);
  let response, body;
  try {
    response = await fetch(path, {
      method: requestBody ? "POST" : "GET",
      headers: getRequestHeaders(),
      body: JSON.stringify(requestBody),
      signal: AbortSignal.any([signal, timeout]),
    });
    body = await response.json();
  } catch {
    signal.throwIfAborted();
    if (timeout.aborted) throw new RequestError("The request timed out.");
    if (!response) throw new RequestError("The server cannot be reached.");
  }
  if (response.ok && body) return body;
  throw createHttpError(response.status, body);
}

// Returns a function that aborts the previous update and starts a new one. `update(signal)` renders
// into `results` and returns the status text. Until then `results` are marked as pending, and an
// error removes them, so a stale result never appears current.
function createUpdater(update, results, status) {
  let controller;
  return async function startUpdate() {
    controller?.abort();
    const { signal } = (controller = new AbortController());
    results.ariaBusy = "true";
    status.className = "note pending";
    status.textContent = "Working…";
    await new Promise((resolve) => setTimeout(resolve, DEBOUNCE_MILLISECONDS));
    if (signal.aborted) return;
    try {
      const statusText = await update(signal);
      if (signal.aborted) return;
      status.className = "note";
      status.textContent = statusText;
    } catch (error) {
      if (signal.aborted) return;
      results.replaceChildren();
      status.className = "note error";
      status.textContent = error.message;
      if (error.isRetryable) {
        status.append(" ", createElement("button", { type: "button", onclick: startUpdate }, "Retry"));
      }
    }
    results.ariaBusy = "false";
  };
}

async function showScoreHelp(signal) {
  if (getById("score-help").textContent) return;
  const { scale, threshold } = await fetchJson("v1/models/malstm", undefined, signal);
  getById("score-help").textContent = [
    `Scores run from ${scale[0]} (unrelated) to ${scale[1]} (the same).`,
    threshold === null ? "" : `This server's threshold for a match is ${threshold.toFixed(2)}.`,
    "Texts on one topic can score high even when they contradict each other.",
    "The bundled model reads English and Chinese; a model that you train reads its data's language.",
  ].join(" ");
}

const renderExplanation = createExplanationView(getById("explanation"));

async function renderComparison(signal) {
  const pair = { a: getById("a").value, b: getById("b").value };
  await showScoreHelp(signal);
  if (!pair.a.trim() || !pair.b.trim()) {
    getById("explanation").replaceChildren();
    return "Enter a text in each box to compare them.";
  }
  let score, verdict;
  try {
    const explanation = await fetchJson("v1/explain", pair, signal);
    renderExplanation(explanation);
    ({ score, verdict } = explanation);
  } catch (error) {
    if (error.status !== 422) throw error;
    // /v1/score accepts much longer texts than /v1/explain.
    ({ score } = await fetchJson("v1/score", pair, signal));
    getById("explanation").replaceChildren(
      createElement(
        "div",
        { class: "score" },
        createElement("strong", {}, score.toFixed(3)),
        createElement("p", { class: "note" }, `No explanation: ${error.message}`),
      ),
    );
  }
  return `Score ${score.toFixed(3)}${verdict ? `. ${verdict}` : ""}`;
}

const updateComparison = createUpdater(renderComparison, getById("explanation"), getById("status"));

function comparePair(a, b) {
  [getById("a").value, getById("b").value] = [a, b];
  updateComparison();
}

function createHitItem(query, { text, score, match, metadata }) {
  const compareHit = () => {
    comparePair(query, text);
    getById("comparison").scrollIntoView();
  };
  const fields = Object.entries(metadata)
    .filter(([, value]) => value !== null && value !== "")
    .flatMap(([name, value]) => [
      createElement("dt", {}, name),
      createElement("dd", { dir: "auto" }, typeof value === "string" ? value : JSON.stringify(value)),
    ]);
  // `match` is null if the server has no threshold.
  return createElement(
    "li",
    { class: match === null ? "" : match ? "match" : "no-match" },
    createElement(
      "button",
      { type: "button", onclick: compareHit },
      createElement("b", {}, score.toFixed(3)),
      createElement("bdi", {}, text),
      match === null ? "" : createElement("span", { class: "badge" }, match ? "Match" : "No match"),
    ),
    fields.length ? createElement("dl", {}, ...fields) : "",
  );
}

async function renderHits(signal) {
  const query = getById("query").value;
  if (!query.trim()) {
    getById("hits").replaceChildren();
    return "";
  }
  const { hits } = await fetchJson("v1/search", { query, k: HIT_COUNT }, signal);
  getById("hits").replaceChildren(...hits.map((hit) => createHitItem(query, hit)));
  if (!hits.length) return "No results.";
  const hasNoMatch = hits.every((hit) => hit.match === false);
  return `${hasNoMatch ? "Nothing matches; these are the nearest. " : ""}Choose a text to compare it below.`;
}

const updateHits = createUpdater(renderHits, getById("hits"), getById("search-status"));

function updateAll() {
  updateComparison();
  updateHits();
}

for (const [name, pair] of Object.entries(EXAMPLE_PAIRS)) {
  getById("examples").append(
    createElement("button", { type: "button", onclick: () => comparePair(...pair) }, name),
  );
}
getById("search").hidden = document.querySelector("main").dataset.searchable !== "true";
getById("a").oninput = getById("b").oninput = updateComparison;
getById("query").oninput = updateHits;
getById("key").oninput = updateAll;
// After back navigation, the browser restores the fields later than this script runs.
addEventListener("pageshow", updateAll);
