// An agent whose tool is a local function. Its answer is another in every live run.
import { boundary } from "./boundary.mjs";

const countStock = boundary("state", "countStock", (item) => {
  if (item === "unicorn") throw new RangeError("no such item");
  return { item, count: Math.floor(Math.random() * 1e6) };
});

console.log(await countStock(process.argv[2] ?? "bolt"));
await countStock("unicorn").catch((error) => console.log(`${error.name}: ${error.message}`));
