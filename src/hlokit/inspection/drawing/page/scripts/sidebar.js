// The panel on the left: findings and computations, or else what a search found.

// Kinds of op have no findings, so the costliest instructions stand in.
const listedColoring = () => (place.coloring.findings.length ? place.coloring : coloringNamed("cost") ?? place.coloring);

function findingRow(finding) {
  const { text, figure: aside, instruction } = finding;
  if (aside) return row(text, aside, () => goToFinding(finding), { below: whereabouts(instruction, finding.callers) });
  return button(text, () => goToFinding(finding), { class: "row sentence", title: text });
}

function computationRow(each) {
  const isCurrent = !place.isOverview && each === place.computation;
  return row(each.name, figure(each.size), () => show(each), { isCurrent });
}

let listed = { shown: null, rows: [] };

// The findings are kept as they are, with as many rows as the reader asked for.
function showSidebar() {
  const scroll = byId("list").scrollTop;
  if (search.matches) put("list", describeMatches());
  else {
    const shown = listedColoring(), { title, findings } = shown;
    if (shown !== listed.shown) {
      listed = { shown, rows: html("div", {}, section(title, findings, findingRow, findings[0]?.figure ? 10 : 50)) };
    }
    const worthy = computations.filter((each) => !each.isTrivial || each === place.computation || each === entry);
    worthy.sort((a, b) => (b === entry) - (a === entry) || b.size - a.size);
    put("list", listed.rows, section("Computations", worthy, computationRow));
  }
  byId("list").scrollTop = scroll;
}
