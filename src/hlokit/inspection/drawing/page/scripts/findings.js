// The list of a colouring's findings. A long one has totals, groups and a filter.

const LONG_LIST = 20;

// Kinds of op have no findings, so the costliest instructions stand in.
const listedColoring = () => (place.coloring.title ? place.coloring : coloringNamed("cost") ?? place.coloring);

function findingRow(finding) {
  const { rule, text, figure: aside, where, instruction, callers } = finding;
  const click = () => goToFinding(finding);
  if (!rule && instruction) return row(text, aside, click, { below: whereabouts(instruction, callers) });
  const below = present([aside, where]).join("  ");
  return html("button", { class: "row", title: text, click }, html("div", { class: "sentence" }, text), below && html("div", { class: "below" }, below));
}

function describeFindings({ title, findings, remark }) {
  const said = remark && html("p", {}, remark);
  if (findings.length < 2 || !findings[0].rule) return [html("h3", {}, title), paged(findings, findingRow, 10), said];
  const chosen = new Set(), rows = html("div", { class: "findings" });
  const filter = html("input", { class: "filter", type: "search", placeholder: "Filter", "aria-label": "Filter", input: update });
  filter.hidden = findings.length <= LONG_LIST;
  const heading = html("h3", { role: "status" });
  const total = ([rule, some]) => button(`${figure(some.length)} ${rule}`, ({ currentTarget }) => {
    if (!chosen.delete(rule)) chosen.add(rule);
    currentTarget.setAttribute("aria-pressed", chosen.has(rule));
    update();
  }, { "aria-pressed": false });

  function update() {
    const tests = wordsIn(filter.value).map(testFor);
    const kept = findings.filter(({ rule, text, where, under }) => (
      (!chosen.size || chosen.has(rule)) && tests.every((test) => test(`${text} ${where} ${under}`.toLowerCase()))
    ));
    heading.textContent = `${title}: ${kept.length < findings.length ? `${figure(kept.length)} of ` : ""}${figure(findings.length)}`;
    const folds = [...Map.groupBy(kept, (each) => each.under)].sort((a, b) => b[1].length - a[1].length);
    rows.replaceChildren(...(kept.length > LONG_LIST && folds.length > 1 ? paged(folds, foldOf) : paged(kept, findingRow)));
  }

  update();
  return [heading, html("div", { class: "totals" }, [...Map.groupBy(findings, (each) => each.rule)].map(total)), filter, rows, said];
}

function foldOf([name, findings]) {
  const summary = html("summary", { title: name }, elided(name), html("small", {}, figure(findings.length)));
  return html("details", {}, summary, paged(findings, findingRow, 10));
}
