export interface Listed {
  /** Where the roster holds it, or -1. */
  slot: number;
}

/**
 * A set for members that come and go with every request. A `Set` would rebuild its table all the time, and its
 * old tables keep finished requests alive through young-generation collections.
 */
export class Roster<Member extends Listed> {
  private readonly members: (Member | undefined)[] = [];
  size = 0;

  add(member: Member): void {
    member.slot = this.size++;
    this.members[member.slot] = member;
  }

  /** Returns whether it was a member. */
  delete(member: Member): boolean {
    if (member.slot < 0) return false;
    const last = this.members[--this.size]!;
    this.members[member.slot] = last;
    last.slot = member.slot;
    this.members[this.size] = undefined;
    member.slot = -1;
    return true;
  }

  /** A copy, so that members may leave while it is walked. */
  list(): Member[] {
    return this.members.slice(0, this.size) as Member[];
  }
}
