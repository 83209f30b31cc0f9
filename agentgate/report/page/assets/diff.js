// Lining up two trials for the eye. Nothing here bears on a verdict.

const MOST_COMPARISONS = 1_000_000;

/** Pairs of positions in `left` and `right`, in order, with null where one side has no counterpart. */
function align(left, right) {
  let start = 0;
  while (start < left.length && left[start] === right[start]) start++;
  let [leftEnd, rightEnd] = [left.length, right.length];
  while (leftEnd > start && rightEnd > start && left[leftEnd - 1] === right[rightEnd - 1])
    (leftEnd--, rightEnd--);
  const shared = sharedFrom(left.slice(start, leftEnd), right.slice(start, rightEnd));
  const pairs = Array.from({ length: start }, (_, at) => [at, at]);
  let [l, r] = [start, start];
  while (l < leftEnd || r < rightEnd) {
    if (l < leftEnd && r < rightEnd && left[l] === right[r]) pairs.push([l++, r++]);
    else if (
      r === rightEnd ||
      (l < leftEnd && shared(l + 1 - start, r - start) >= shared(l - start, r + 1 - start))
    )
      pairs.push([l++, null]);
    else pairs.push([null, r++]);
  }
  while (l < left.length) pairs.push([l++, r++]);
  return pairs;
}

/** How much the two have in common from any two positions on. Very long texts count as wholly different. */
function sharedFrom(left, right) {
  if (left.length * right.length > MOST_COMPARISONS) return () => 0;
  const width = right.length + 1;
  const most = new Uint16Array((left.length + 1) * width);
  for (let l = left.length - 1; l >= 0; l--) {
    for (let r = right.length - 1; r >= 0; r--) {
      const at = l * width + r;
      most[at] = left[l] === right[r] ? most[at + width + 1] + 1 : Math.max(most[at + width], most[at + 1]);
    }
  }
  return (l, r) => most[l * width + r];
}

/** Steps in rows: those that both begin with, then the rest by name, so that a changed call faces its old self. */
function alignSteps(left, right) {
  const same = (one, other) => one.id === other?.id && one.turn === other.turn;
  let start = 0;
  while (start < left.length && same(left[start], right[start])) start++;
  const names = (steps) =>
    steps.map((step, at) => (at < start ? at : `${step.turn} ${isOutput(step) || step.kind} ${step.name}`));
  return align(names(left), names(right)).map(([l, r]) => {
    const [old, now] = [left[l], right[r]];
    return { old, now, differs: !old || !same(old, now) };
  });
}

/** Both texts, with the words that the other lacks marked. */
function markedWords(old, now) {
  const sides = [old, now].map((text) => text.match(/\d+(?:\.\d+)+|[\p{L}\p{M}\p{N}_]+|\s+|./gsu) ?? []);
  const pairs = align(...sides);
  return sides.map((tokens, side) => {
    const stretches = [];
    const lacking = pairs.filter((pair) => pair[side] !== null).map((pair) => pair[1 - side] === null);
    tokens.forEach((token, at) => {
      const changed = lacking[at] || Boolean(token === " " && lacking[at - 1] && lacking[at + 1]);
      if (stretches.at(-1)?.changed !== changed) stretches.push({ changed, text: "" });
      stretches.at(-1).text += token;
    });
    return stretches.map(({ changed, text }) => (changed ? h(side ? "ins" : "del", text) : text));
  });
}
