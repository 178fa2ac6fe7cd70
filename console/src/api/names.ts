import { actingFor } from "../session";
import { Failure, getAll } from "./client";

/** Adding replaces what has the same name, which no form should do unasked. */
export async function refuseIfTaken<Item>(
  route: string,
  name: string,
  nameOf: (item: Item) => string,
): Promise<void> {
  const items = await getAll<Item>(route, { query: { tenant: actingFor() } });

  if (items.some((item) => nameOf(item) === name)) {
    throw new Failure("in_use", `the name ${name} is taken; choose another`);
  }
}
