export function median(values) {
  return values.toSorted((a, b) => a - b)[values.length >> 1];
}

export function printTable(header, rows) {
  const lines = [header, header.map(() => '---'), ...rows];
  console.log(`\n${lines.map((cells) => `| ${cells.join(' | ')} |`).join('\n')}`);
}

export const micros = (ns) => (ns === undefined ? '' : `${(ns / 1000).toFixed(2)} µs`);

export const verdict = (isMet) => (isMet ? 'met' : '**missed**');
