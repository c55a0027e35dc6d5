/** The index of the first of the `sorted` places that is above `place`. A binary search, for operations of many steps. */
export function firstAbove(place: number, sorted: readonly number[]): number {
  let [low, high] = [0, sorted.length];
  while (low < high) {
    const middle = (low + high) >> 1;
    if (sorted[middle]! > place) high = middle;
    else low = middle + 1;
  }
  return low;
}
