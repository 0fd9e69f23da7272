// node_clients.cjs CLIENT ORIGIN WORD: asks ORIGIN about WORD with a client as it comes, and prints the answer.
const [client, origin, word] = process.argv.slice(2);

const clients = {
  async fetch() {
    const response = await fetch(origin, { method: "POST", body: word });
    console.log(await response.text());
  },
  https() {
    const request = require(origin.split(":")[0]).request(origin, { method: "POST" });
    request.on("response", (response) => response.pipe(process.stdout)).end(word);
  },
  async openai() {
    const { OpenAI } = require("openai");
    const openai = new OpenAI({ apiKey: "not-a-real-key", baseURL: `${origin}/v1` });
    const messages = [{ role: "user", content: word }];
    const completion = await openai.chat.completions.create({ model: "small", messages });
    console.log(completion.choices[0].message.content);
  },
};

clients[client]();
