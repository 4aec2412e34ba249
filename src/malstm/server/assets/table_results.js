
const GROUP_PAGE_SIZE = 25;
const ROW_PAGE_SIZE = 5;
const MORE_ROWS_PAGE_SIZE = 50;

// Renders `items` a page at a time, since a result can have 100,000 of them.
function createPagedList(className, items, createItem, noun, firstPageSize, pageSize = firstPageSize) {
  const list = createElement("ul", { class: className });
  const appendItems = (count) => {
    const start = list.children.length;
    const elements = items.slice(start, start + count).map(createItem);
    list.append(...elements);
    const remainingCount = items.length - list.children.length;
    button.hidden = remainingCount === 0;
    button.textContent = `Show more (${formatCount(remainingCount, noun)} left)`;
    return elements[0];
  };
  const button = createButton("", () => Object.assign(appendItems(pageSize), { tabIndex: -1 }).focus());
  appendItems(firstPageSize);
  return createElement("div", {}, list, button);
}

const createGroupList = (groups, createGroup, noun) =>
  createPagedList("groups", groups, createGroup, noun, GROUP_PAGE_SIZE);
const createRowList = (rows, createItem) =>
  createPagedList("rows", rows, createItem, "row", ROW_PAGE_SIZE, MORE_ROWS_PAGE_SIZE);
const createBadge = (text) => createElement("span", { class: "row-action" }, text);

// `action` is a badge or a checkbox, and `notes` follow the row's other columns.
function createRow({ number, text, fields }, action = "", ...notes) {
  const details = [`Row ${number}`, ...fields.map(([name, value]) => `${name}: ${value}`)];
  return createElement(
    "li",
    {},
    action,
    createElement(
      "div",
      {},
      createElement("p", { class: "row-text", dir: "auto" }, text.trim() ? text : "(blank)"),
      createElement("small", {}, ...details.map((detail) => createElement("bdi", {}, detail)), ...notes),
    ),
  );
}

function createCheckbox(label, accessibleName, checked, onToggle) {
  const checkbox = createElement("input", { type: "checkbox", "aria-label": accessibleName });
  Object.assign(checkbox, { checked, onchange: () => onToggle(checkbox.checked) });
  return createElement("label", { class: "row-action" }, checkbox, label);
}

// Each view returns {getSummary, downloads, content}. A download is [label, getFile(post)], and
// `onEdit` is called when the user overrides a decision.

function createDeduplicationView({ row_count: rowCount, groups }, { file }, onEdit) {
  const dropped = new Set(groups.flatMap((group) => group.dropped.map((row) => row.position)));
  const createDroppedRow = (row) => {
    const checkbox = createCheckbox("Keep", `Keep row ${row.number}`, false, (isKept) => {
      if (isKept) dropped.delete(row.position);
      else dropped.add(row.position);
      onEdit();
    });
    const item = createRow(
      row,
      checkbox,
      row.score < 1 ? createElement("span", {}, `Score ${row.score.toFixed(2)}`) : "",
      row.differs_in.length ? createElement("b", {}, `Differs in ${row.differs_in.join(", ")}`) : "",
    );
    item.classList.add("droppable");
    return item;
  };
  const createGroup = ({ kept, dropped: rows }) =>
    createElement(
      "li",
      {},
      createRowList([kept, ...rows], (row) => (row === kept ? createRow(row, createBadge("Kept")) : createDroppedRow(row))),
    );
  const exportRows = (output) => (post) => post("export-rows", { file, dropped: [...dropped], output });
  const disagreementCount = groups.flatMap((group) => group.dropped).filter((row) => row.differs_in.length).length;
  if (!groups.length) {
    return { getSummary: () => `No duplicates among ${formatCount(rowCount, "row")}.`, downloads: [], content: [] };
  }
  return {
    getSummary: () =>
      `Keeping ${(rowCount - dropped.size).toLocaleString("en")} of ${formatCount(rowCount, "row")}, ` +
      `and dropping ${dropped.size.toLocaleString("en")}.`,
    downloads: [
      ["Download the kept rows", exportRows("kept")],
      ["Download the dropped rows", exportRows("dropped")],
    ],
    content: [
      createNote(
        `${formatCount(groups.length, "group")} of duplicates. The first row of a group is kept; check “Keep” to keep another.`,
        disagreementCount ? ` In ${formatCount(disagreementCount, "duplicate")}, another column differs from the kept row.` : "",
      ),
      createGroupList(groups, createGroup, "group"),
    ],
  };
}

function createClusteringView({ row_count: rowCount, clusters, outliers, file }) {
  const createGroup = (title, rows, exemplar) =>
    createElement(
      "li",
      {},
      createElement("h3", {}, createElement("bdi", {}, title), createElement("small", {}, formatCount(rows.length, "row"))),
      createRowList(rows, (row) => createRow(row, "", row === exemplar ? createElement("b", {}, "Most typical") : "")),
    );
  const createCluster = ({ label, keywords, rows }) =>
    createGroup([`Cluster ${label}`, keywords.join(", ")].filter(Boolean).join(": "), rows, rows[0]);
  return {
    getSummary: () =>
      `${formatCount(clusters.length, "cluster")} in ${formatCount(rowCount, "row")}, ` +
      `with ${formatCount(outliers.length, "row")} in no cluster.`,
    downloads: [["Download the rows with their clusters", () => file]],
    content: [
      createGroupList(clusters, createCluster, "cluster"),
      outliers.length ? createElement("ul", { class: "groups" }, createGroup("In no cluster (-1)", outliers)) : "",
    ],
  };
}

function createLinkageView({ links, left_rows: leftRows, right_rows: rightRows }, { file, right_file }, onEdit) {
  const editedLinks = [...links];
  const createLink = (link) => {
    const isMatch = link.right !== null;
    const [right, score] = isMatch ? [link.right, link.score] : [link.runner_up, link.runner_up_score];
    const rows = [createRow(leftRows[link.left], createBadge("Yours"))];
    if (isMatch || (link.needs_review && right !== null)) {
      // Overriding the decision exchanges the match and the runner-up.
      const override = isMatch
        ? { right: null, score: 0, runner_up: right, runner_up_score: score }
        : { right, score, runner_up: null, runner_up_score: 0 };
      const name = `Link row ${leftRows[link.left].number} to row ${rightRows[right].number} of the second table`;
      const checkbox = createCheckbox("Link", name, isMatch, (isLinked) => {
        editedLinks[link.left] = isLinked === isMatch ? link : { ...link, ...override, needs_review: false };
        onEdit();
      });
      rows.push(createRow(rightRows[right], checkbox, createElement("span", {}, `Probability ${score.toFixed(2)}`)));
    }
    return createElement("li", {}, createElement("ul", { class: "rows" }, ...rows));
  };
  const categories = Object.groupBy(links, (link) =>
    link.needs_review ? "Close calls" : link.right === null ? "No match" : "Matches",
  );
  const exportLinks = (output) => (post) => {
    const tuples = editedLinks.map((link) => [link.left, link.right, link.score, link.runner_up, link.runner_up_score, link.needs_review]);
    return post("export-links", { file, right_file, links: tuples, output });
  };
  return {
    getSummary: () =>
      `Linked ${editedLinks.filter((link) => link.right !== null).length.toLocaleString("en")} ` +
      `of ${formatCount(links.length, "row")}.`,
    downloads: [
      ["Download your rows with their matches", exportLinks("linked")],
      ["Download the second table's unmatched rows", exportLinks("unmatched")],
    ],
    content: ["Close calls", "Matches", "No match"]
      .filter((title) => title in categories)
      .flatMap((title) => [
        createElement("h3", {}, title, createElement("small", {}, formatCount(categories[title].length, "row"))),
        createGroupList(categories[title], createLink, "row"),
      ]),
  };
}
