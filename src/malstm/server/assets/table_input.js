
const STALL_TIMEOUT_MILLISECONDS = 60_000;
const MIN_UPLOAD_BYTES_PER_MILLISECOND = 20;
const PASTE_DEBOUNCE_MILLISECONDS = 300;
const MAX_FILE_BYTES = Number(document.querySelector("main").dataset.maxFileBytes);
const STAGE_LABELS = {
  waiting: "Waiting for the server",
  reading: "Reading rows",
  deduplicating: "Finding duplicates",
  texts: "Encoding texts",
  "left rows": "Encoding your rows",
  "right rows": "Encoding the second table",
  candidates: "Finding candidates",
  comparisons: "Comparing",
  writing: "Writing the file",
};

const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
const createButton = (label, onclick, attributes = {}) =>
  createElement("button", { type: "button", onclick, ...attributes }, label);
const createInputError = (message) => new RequestError(message, 422);

async function* readJsonLines(response) {
  let line = "";
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let chunk; !(chunk = await reader.read()).done; ) {
    const [first, ...rest] = chunk.value.split("\n");
    line += first;
    for (const part of rest) {
      yield JSON.parse(line);
      line = part;
    }
  }
}

// Returns the stream's last event, {result, warnings}. The timeout applies to a stall, not to the job.
async function fetchJobResult(route, request, signal, showProgress) {
  const body = JSON.stringify(request);
  const stall = new AbortController();
  const startTimer = (delay) => setTimeout(() => stall.abort(), STALL_TIMEOUT_MILLISECONDS + delay);
  let timer = startTimer(body.length / MIN_UPLOAD_BYTES_PER_MILLISECOND);
  let response, lastEvent;
  try {
    const options = { method: "POST", headers: getRequestHeaders(), body };
    response = await fetch(`tables/${route}`, { ...options, signal: AbortSignal.any([signal, stall.signal]) });
    if (!response.ok) throw createHttpError(response.status, await response.json().catch(() => {}));
    for await (const event of readJsonLines(response)) {
      clearTimeout(timer);
      timer = startTimer(0);
      if (event.progress) showProgress(event.progress);
      else lastEvent = event;
    }
    if (lastEvent?.error) throw createInputError(lastEvent.error.message);
    if (lastEvent?.result) return lastEvent;
  } catch (error) {
    if (error instanceof RequestError) throw error;
  } finally {
    clearTimeout(timer);
  }
  if (stall.signal.aborted) throw new RequestError("The request timed out.");
  throw new RequestError(response ? "The response was interrupted." : "The server cannot be reached.");
}

// Runs one asynchronous task at a time, and shows its progress, warnings or error in `container`.
class TaskView {
  #controller;
  #task;
  #completion;
  #isUnauthorized = false;
  #status = createElement("p", { class: "note", role: "status" });
  #bar = createElement("progress", { "aria-label": "Progress" });
  #count = createElement("span", { class: "note" });
  #cancel = createButton("Cancel", () => this.#cancelTask());
  #progress = createElement("div", { class: "progress", hidden: "" }, this.#bar, this.#count, this.#cancel);
  #warnings = createElement("ul", { class: "warnings" });

  constructor(container) {
    container.append(this.#status, this.#progress, this.#warnings);
  }

  // `task(post)` returns the status text. `post(route, request)` throws once the task is superseded.
  run(task) {
    this.reset();
    this.#task = task;
    this.#completion = this.#runTask(task);
  }

  waitForTask() {
    return this.#completion;
  }

  async #runTask(task) {
    const { signal } = (this.#controller = new AbortController());
    const post = async (route, request) => {
      signal.throwIfAborted();
      const event = await fetchJobResult(route, request, signal, (progress) => this.#showProgress(progress));
      signal.throwIfAborted();
      this.#warnings.replaceChildren(...event.warnings.map((text) => createElement("li", {}, text)));
      return event.result;
    };
    this.#showProgress({ stage: "sending" });
    this.#progress.hidden = false;
    try {
      const statusText = await task(post);
      if (!signal.aborted) this.#finishTask(statusText);
    } catch (error) {
      if (signal.aborted) return;
      this.#finishTask(error.message, error.isRetryable);
      this.#status.classList.add("error");
      this.#isUnauthorized = error.status === 401;
    }
  }

  reset() {
    this.#controller?.abort();
    this.#isUnauthorized = false;
    this.#warnings.replaceChildren();
    this.#finishTask("");
  }

  retryIfUnauthorized() {
    if (this.#isUnauthorized) this.run(this.#task);
  }

  #finishTask(statusText, isRetryable = false) {
    this.#progress.hidden = true;
    this.#status.className = "note";
    this.#status.textContent = statusText;
    if (isRetryable) this.#status.append(" ", createButton("Retry", () => this.run(this.#task)));
  }

  #cancelTask() {
    this.reset();
    this.#finishTask("Cancelled.", true);
    this.#status.querySelector("button").focus();
  }

  #showProgress({ stage, done, total }) {
    const label = `${STAGE_LABELS[stage] ?? stage[0].toUpperCase() + stage.slice(1)}…`;
    // A screen reader announces each change of the status, so the count is outside it.
    if (this.#status.textContent !== label) this.#status.textContent = label;
    if (total) this.#bar.value = done / total;
    else this.#bar.removeAttribute("value");
    this.#count.textContent = total ? `${Math.floor((100 * done) / total)}%` : done ? done.toLocaleString("en") : "";
  }
}

function encodeBase64(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result.split(";base64,")[1] ?? "");
    reader.onerror = () => reject(createInputError(`${file.name} cannot be read. It is a directory, or it has changed: choose the file again.`));
    reader.readAsDataURL(file);
  });
}

// Cells copied from a spreadsheet have a tab on every row. The byte order mark passes to the
// download, where Excel needs it to recognize UTF-8.
function createPastedFile(text) {
  const lines = text.replaceAll(/(?<=^|\t)"(?:[^"]|"")*"(?=\t|$)/gm, "cell").split("\n");
  const isTable = lines.every((line) => line === "" || line.includes("\t"));
  return new File(["\ufeff", text], isTable ? "pasted.tsv" : "pasted.txt");
}

// A file or pasted text, with its reading options and selected columns. Calls `onChange` whenever
// the user changes one of these, and `onPreview` when the server has described the file.
class TableInput {
  preview;
  #section;
  #onChange;
  #onPreview;
  #file;
  #upload;
  #isLinking = false;
  #hasCustomColumns = false;

  constructor(section, { onChange, onPreview }) {
    [this.#section, this.#onChange, this.#onPreview] = [section, onChange, onPreview];
    this.taskView = new TaskView(section.querySelector(".task"));
    const [picker, textArea] = section.querySelectorAll("[type=file], textarea");
    const selectFiles = (files) => {
      textArea.value = "";
      this.#selectFile(files[0]);
    };
    picker.onchange = () => {
      if (picker.files.length) selectFiles(picker.files);
      picker.value = ""; // Choosing the same file again, after editing it, is then a change.
    };
    textArea.oninput = () => {
      const file = textArea.value.trim() ? createPastedFile(textArea.value) : undefined;
      this.#selectFile(file, PASTE_DEBOUNCE_MILLISECONDS);
    };
    section.ondragover = () => section.classList.add("drag-over");
    section.ondragleave = () => section.classList.remove("drag-over");
    section.ondrop = ({ dataTransfer: { files } }) => {
      section.classList.remove("drag-over");
      if (files.length) selectFiles(files);
      if (files.length > 1) this.#showError("Drop one file at a time.");
    };
    section.querySelector("details").onchange = () => this.#loadPreview();
    section.querySelector(".columns").onchange = () => {
      this.#hasCustomColumns = true;
      onChange();
    };
  }

  // Returns the file as a request holds it, once its preview has loaded.
  async getUpload() {
    await this.taskView.waitForTask();
    const heading = this.#section.querySelector("h2").textContent;
    if (!this.#file) throw createInputError(`Choose a file or paste a list under “${heading}”.`);
    if (!this.preview) throw createInputError(`${this.#file.name} has not been read. See the message above.`);
    const columns = [...this.#section.querySelectorAll(".columns :checked")].map((box) => Number(box.value));
    if (!columns.length) throw createInputError(`Choose at least one column of ${this.#file.name}.`);
    return { ...this.#upload, columns };
  }

  // Linking compares more columns by default than the other jobs do.
  setLinking(isLinking) {
    this.#isLinking = isLinking;
    if (this.preview && !this.#hasCustomColumns) this.#renderColumns();
  }

  #selectFile(file, delay) {
    this.#file = file;
    for (const field of this.#section.querySelectorAll("details [name]")) field.value = "";
    this.#loadPreview(delay);
  }

  #showError(message) {
    this.#selectFile(undefined);
    this.taskView.run(() => Promise.reject(createInputError(message)));
  }

  #loadPreview(delay = 0) {
    const file = this.#file;
    [this.preview, this.#upload, this.#hasCustomColumns] = [undefined, undefined, false];
    this.#section.querySelector(".columns").hidden = true;
    this.#section.querySelector("details").hidden = !file;
    this.#onChange();
    if (!file) return this.taskView.reset();
    this.taskView.run(async (post) => {
      if (file.size > MAX_FILE_BYTES) {
        const limit = `${MAX_FILE_BYTES / 1e6} MB`;
        throw createInputError(`${file.name} is over the limit of ${limit}. Split it, or use the command line.`);
      }
      await new Promise((resolve) => setTimeout(resolve, delay));
      const upload = { name: file.name, content: await encodeBase64(file), ...this.#getOptions() };
      this.preview = await post("preview", { file: upload });
      this.#upload = upload;
      this.#renderColumns();
      this.#onPreview();
      const { row_count: rowCount, columns } = this.preview;
      return `${file.name}: ${formatCount(rowCount, "row")}, ${formatCount(columns.length, "column")}.`;
    });
  }

  #getOptions() {
    const fields = [...this.#section.querySelectorAll("details [name]")].filter(({ value }) => value);
    return Object.fromEntries(fields.map(({ name, value }) => [name, name === "header" ? value === "true" : value]));
  }

  #renderColumns() {
    const selected = this.#isLinking ? this.preview.link_columns : this.preview.text_columns;
    const choices = this.preview.columns.map(({ name, examples }, index) =>
      createElement(
        "label",
        { class: "choice" },
        createElement("input", { type: "checkbox", value: index, ...(selected.includes(index) && { checked: "" }) }),
        createElement(
          "span",
          {},
          createElement("bdi", {}, name || `Column ${index + 1}`),
          createElement("small", { dir: "auto" }, examples.join(" · ")),
        ),
      ),
    );
    this.#section.querySelector(".columns div").replaceChildren(...choices);
    this.#section.querySelector(".columns").hidden = false;
  }
}
