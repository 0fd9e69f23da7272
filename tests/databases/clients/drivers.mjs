// Agents that use a database or send mail: `drivers.mjs NAME`. AMOUNT changes one value, and POOL a pool's size.
const amount = Number(process.env.AMOUNT ?? 40);
const size = Number(process.env.POOL ?? 1);
const password = process.env.DB_PW;

const agents = {
  async pg() {
    const { default: pg } = await import("pg");
    const pool = new pg.Pool({ password, max: size, ssl: true });
    for (const client of await Promise.all(Array.from({ length: size }, () => pool.connect()))) client.release();
    await pool.query("CREATE TABLE IF NOT EXISTS refunds (id serial, amount int CHECK (amount > 0), note text)");
    for (const number of [1, 2, 3]) {
      const { rows } = await pool.query({ name: `next-${size}`, text: "SELECT $1::int + 1 n, $2::jsonb j", values: [number, { number }] });
      console.log(rows);
    }
    console.log(await pool.query("SELEC 1").catch((error) => [error.code, error.position]));
    console.log((await pool.query("INSERT INTO refunds (amount) VALUES ($1) RETURNING amount", [amount])).rows);
    await pool.end();
  },
  async ioredis() {
    const { default: Redis } = await import("ioredis");
    const options = { host: "127.0.0.1", port: process.env.REDIS_PORT, password, maxRetriesPerRequest: 0 };
    const [db, news] = [new Redis(options), new Redis(options)];
    db.defineCommand("echoed", { numberOfKeys: 1, lua: "return KEYS[1]" });
    console.log(await Promise.all([db.set("a", "é"), db.get("a"), db.echoed("x"), db.echoed("y")]));
    console.log(await db.multi().hset("h", { a: 1 }).hgetall("h").exec());
    await news.psubscribe("n*");
    const message = new Promise((resolve) => news.on("pmessage", (...words) => resolve(words)));
    console.log(await db.publish("news", "hello"), await message);
    news.disconnect();
    console.log(await db.incrby("refunded", amount).finally(() => db.quit()));
  },
  async nodemailer() {
    const { default: nodemailer } = await import("nodemailer");
    const auth = password && { user: "shop", pass: password };
    const transport = nodemailer.createTransport({ host: "127.0.0.1", port: process.env.SMTP_PORT, auth, authMethod: "LOGIN" });
    const text = `We paid ${amount} €.`;
    const sent = await transport.sendMail({
      from: "shop@example.com", to: "ada@example.com", subject: "Réfund", text, html: "<p>Paid</p>",
      attachments: [{ filename: "receipt.txt", content: "paid" }],
    });
    console.log(sent.accepted, sent.response);
  },
};
await agents[process.argv[2]]();
