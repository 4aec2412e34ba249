
const KEY_DEBOUNCE_MILLISECONDS = 400;
const OBJECT_URL_LIFETIME_MILLISECONDS = 60_000;
const isChecked = (name) => document.querySelector(`[name="${name}"]`).checked;
const getJobName = () => document.querySelector('[name="job"]:checked').value;

const JOBS = {
  deduplicate: {
    label: "Find duplicates",
    getOptions: () => ({ level: leftInput.preview.has_semantic_level && isChecked("semantic") ? "semantic" : "exact" }),
    createView: createDeduplicationView,
  },
  cluster: {
    label: "Find clusters",
    getOptions: () => ({ granularity: Number(getById("granularity").value) }),
    createView: createClusteringView,
  },
  link: {
    label: "Find matches",
    getOptions: async () => ({ right_file: await rightInput.getUpload(), one_to_one: isChecked("one-to-one") }),
    createView: createLinkageView,
  },
};

const jobView = new TaskView(document.querySelector("#job .task"));
const downloadView = new TaskView(document.querySelector("#results .task"));
const [leftInput, rightInput] = ["left", "right"].map(
  (id) => new TableInput(getById(id), { onChange: clearResult, onPreview: showJobOptions }),
);

// A result is shown only while the inputs are those that produced it.
function clearResult() {
  jobView.reset();
  downloadView.reset();
  getById("results").hidden = true;
  for (const id of ["summary", "downloads", "groups"]) getById(id).replaceChildren();
}

function showJobOptions() {
  const name = getJobName();
  getById("right").hidden = getById("link-option").hidden = name !== "link";
  getById("cluster-option").hidden = name !== "cluster";
  getById("semantic-option").hidden = name !== "deduplicate" || !leftInput.preview?.has_semantic_level;
  getById("run").textContent = JOBS[name].label;
}

function selectJob() {
  clearResult();
  showJobOptions();
  for (const input of [leftInput, rightInput]) input.setLinking(getJobName() === "link");
}

async function runJob(post) {
  const name = getJobName();
  const request = { file: await leftInput.getUpload(), ...(await JOBS[name].getOptions()) };
  const showSummary = () => {
    downloadView.reset(); // An earlier download lacks the latest edit.
    getById("summary").textContent = view.getSummary();
  };
  const view = JOBS[name].createView(await post(name, request), request, showSummary);
  getById("downloads").replaceChildren(
    ...view.downloads.map(([label, getFile], index) =>
      createButton(label, () => downloadFile(getFile), { class: index === 0 ? "primary" : "" }),
    ),
  );
  getById("groups").replaceChildren(...view.content);
  getById("results").hidden = false;
  showSummary();
  document.querySelector("#results h2").focus({ preventScroll: true });
  getById("results").scrollIntoView();
  return "";
}

function downloadFile(getFile) {
  downloadView.run(async (post) => {
    const { name, content } = await getFile(post);
    const blob = new Blob([Uint8Array.fromBase64(content)], { type: "application/octet-stream" });
    const url = URL.createObjectURL(blob);
    createElement("a", { href: url, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(url), OBJECT_URL_LIFETIME_MILLISECONDS);
    return `Downloaded ${name}.`;
  });
}

let keyTimer;
getById("key").oninput = () => {
  clearTimeout(keyTimer);
  keyTimer = setTimeout(() => {
    for (const view of [leftInput.taskView, rightInput.taskView, jobView, downloadView]) view.retryIfUnauthorized();
  }, KEY_DEBOUNCE_MILLISECONDS);
};
getById("jobs").onchange = selectJob;
getById("job").onchange = clearResult;
getById("run").onclick = () => {
  clearResult();
  jobView.run(runJob);
};
// By default, a file that misses its target replaces the page, and the result with it.
document.ondragover = document.ondrop = (event) => {
  if (event.dataTransfer.types.includes("Files")) event.preventDefault();
};
selectJob();
