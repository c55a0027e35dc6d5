const LOOPS = 32;

/** Keeps as many calls under way as `wrk` does, and resolves to the number that it has made. */
export async function callInLoops(call, seconds) {
  const endsAt = performance.now() + seconds * 1000;
  let calls = 0;
  const loop = async () => {
    for (; performance.now() < endsAt; calls++) await call();
  };
  await Promise.all(Array.from({ length: LOOPS }, loop));
  return calls;
}
