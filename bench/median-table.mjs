import { median } from './measure.mjs';

const FIGURE = /^-?[\d.]+$/;
const BETWEEN_FIGURES = ' / ';

/** Joins the tables of several runs. Each run has processes of its own, and no two processes are equally fast. */
export function medianTable(tables) {
  return tables[0].map((row, place) => {
    const cellIn = (column) => medianCell(tables.map((table) => String(table[place][column])));
    return Object.fromEntries(Object.keys(row).map((column) => [column, cellIn(column)]));
  });
}

/** A cell is a label, a figure, or two figures. */
function medianCell(cells) {
  const runs = cells.map((cell) => cell.split(BETWEEN_FIGURES));
  if (!runs[0].every((part) => FIGURE.test(part))) return cells[0];
  return runs[0].map((_, place) => median(runs.map((figures) => figures[place]))).join(BETWEEN_FIGURES);
}
