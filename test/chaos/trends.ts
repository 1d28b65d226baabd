/** By name: a value, and by how much its mean may differ from time to time with nothing amiss. */
export type Measures = Record<string, [value: number, slack: number]>;

const MOST_GROWTH = 1.1;

/** Compares each measure's mean in the last quarter of a run with that in the second. The first is for warming up. */
export function growthOf(samples: Measures[]) {
  if (samples.length < 4) throw new Error(`${samples.length} samples show no trend.`);
  const quarters = [0, 1, 2, 3].map((at) =>
    samples.slice((at * samples.length) >> 2, ((at + 1) * samples.length) >> 2),
  );
  const trends = Object.entries(samples[0]).map(([name, [, slack]]) => {
    const [first, second, third, last] = quarters.map((quarter) =>
      Math.round(quarter.reduce((sum, sample) => sum + sample[name][0], 0) / quarter.length),
    );
    return [name, { first, second, third, last, isFlat: last <= second * MOST_GROWTH + slack }] as const;
  });
  return Object.fromEntries(trends);
}
