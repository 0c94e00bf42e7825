const steps: (() => unknown)[] = [];

/** Runs `step` after the current test, last registered first. */
export function afterTest(step: () => unknown) {
  steps.push(step);
}

export async function cleanUp() {
  for (const step of steps.splice(0).reverse()) await step();
}
