interface Place<Item> {
  readonly position: number;
  item?: Item;
}

/** Keeps items in the order in which they came. A page costs no more for lying far down the list. */
export class ClaimOrder<Item> {
  private readonly placeOf = new Map<Item, Place<Item>>();
  private places: Place<Item>[] = [];
  private lastPosition = 0;

  /** An item that is listed already keeps its place. */
  add(item: Item): void {
    if (this.placeOf.has(item)) return;
    const place = { position: ++this.lastPosition, item };
    this.placeOf.set(item, place);
    this.places.push(place);
  }

  delete(item: Item): void {
    const place = this.placeOf.get(item);
    if (!place) return;
    place.item = undefined;
    this.placeOf.delete(item);
    if (this.places.length > 2 * this.placeOf.size) this.places = [...this.placeOf.values()];
  }

  *after(position: number): Generator<[position: number, item: Item]> {
    const { places } = this;
    let [low, high] = [0, places.length];
    while (low < high) {
      const middle = (low + high) >>> 1;
      if (places[middle]!.position > position) high = middle;
      else low = middle + 1;
    }
    for (let index = low; index < places.length; index++) {
      const place = places[index]!;
      if (place.item) yield [place.position, place.item];
    }
  }
}
