// Refunds an order, and hides any error, as agents do.
const shop = process.env.SHOP_URL ?? "https://shop.example";
const amount = Number(process.env.AMOUNT ?? 40);

const answer = await fetch(`${shop}/refund`, {
  method: "POST",
  headers: { "content-type": "application/json" },
  body: JSON.stringify({ order: "A-1001", amount }),
});
console.log(answer.ok ? `Refunded $${amount}.` : "Sorry, something went wrong.");
