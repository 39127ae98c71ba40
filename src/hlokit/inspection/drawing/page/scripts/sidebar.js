// The panel on the left: findings and computations, or else what a search found.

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
    const shown = listedColoring();
    const lists = present([!shown.singlesOut && coloringNamed("lint"), shown.title && shown]);
    if (shown !== listed.shown) listed = { shown, rows: html("div", {}, lists.map(describeFindings)) };
    const worthy = computations.filter((each) => !each.isTrivial || each === place.computation || each === entry);
    worthy.sort((a, b) => (b === entry) - (a === entry) || b.size - a.size);
    put("list", listed.rows, section("Computations", worthy, computationRow));
  }
  byId("list").scrollTop = scroll;
}
