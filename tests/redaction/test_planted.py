"""Secrets in the places where they really turn up, and text that only looks as if it held one."""

import base64
import io
import json
import random
import string
import zipfile

import pytest

from retape.analysis.scan import _widest_rules, scan
from retape.redaction.policy import Author
from retape.redaction.redactor import Redactor
from retape.settings.schema import Settings
from retape.store.body import Body
from retape.store.events import Request, Response
from retape.store.reader import open_cassette
from support.secrets import answered, answered_json, redactor, reveals, sent
from support.tapes import event, write

# P is a password, T a token of 32 letters and digits, H 32 hexadecimal digits, and B the password in base64.
TEXTS = {
    "dotenv": "DEBUG=1\nDB_PASSWORD=«P»\nPORT=80",
    "dotenv, quoted": 'DB_PASS="«P»"',
    "dotenv, a key": "STRIPE_KEY=«T»\n",
    "dotenv, a secret": "JWT_SECRET=«P»\n",
    "dotenv, a qualifier": "SECRET_KEY_BASE=«H»\n",
    "dotenv, with a comment": "SMTP_PWD=«P» # mail\n",
    "dotenv, CRLF": "A=1\r\nMYSQL_ROOT_PASSWORD=«P»\r\n",
    "dotenv, numbered lines": "     3\tREDIS_PASSWORD=«P»\n",
    "dotenv, by grep": ".env:3:API_TOKEN=«T»\n",
    "dotenv, in a diff": "-OLD=1\n+PGPASSWORD=«P»\n",
    "INI": "[client]\nuser = app\npassword = «P»\n",
    "INI, AWS": "[default]\naws_secret_access_key = «T»\n",
    "INI, AWS session": "aws_session_token=«T»\n",
    "properties": "spring.datasource.password=«P»\n",
    "npmrc": "//registry.test/:_authToken=«T»\n",
    "npmrc, _auth": "_auth=«T»\n",
    "netrc": "machine a.test login ann password «P»\n",
    "netrc, in lines": "machine a.test\n  login ann\n  password «P»\n",
    "redis.conf": "requirepass «P»\n",
    "TOML": 'api_key = "«T»"\n',
    "HCL": 'resource "db" "a" {\n  master_password   = "«P»"\n}',
    "YAML": "db:\n  password: «P»\n",
    "YAML, quoted": "db:\n  password: '«P»'\n",
    "YAML, a block": "client_secret: >-\n  «T»\n",
    "YAML, a list": "environment:\n  - POSTGRES_PASSWORD=«P»\n",
    "YAML, flow": "db: {user: app, password: «P»}",
    "YAML, name and value": "- name: DB_PASSWORD\n  value: «P»\n",
    "kubeconfig": "user:\n  token: «T»\n",
    "kubeconfig, a key": "  client-key-data: «T»\n",
    "Dockerfile": "ENV API_KEY «T»\n",
    "Makefile": "DEPLOY_TOKEN := «T»\n",
    "shell": "export GITEA_TOKEN=«T»",
    "shell, before a command": "cd db && PGPASSWORD=«P» psql -h db",
    "PowerShell": '$env:API_KEY = "«T»"',
    "a flag": "deploy --password «P» --force",
    "a flag with =": "deploy --api-key=«T» --force",
    "a flag, a token": "kubeadm join --token «T» --v 2",
    "curl, bearer": "curl -H 'Authorization: Bearer «T»' https://a.test",
    "curl, basic": 'curl -H "Authorization: Basic «T»" https://a.test',
    "curl, token": "curl -H 'Authorization: token «H»' https://a.test",
    "curl, a key": "curl -H 'X-Api-Key: «T»' https://a.test",
    "curl, GitLab": "curl --header 'PRIVATE-TOKEN: «T»' https://a.test",
    "curl, a user": "curl -u ann:«P» https://a.test",
    "curl, a key as user": "curl https://a.test -u «T»: -d a=1",
    "curl, a cookie": "curl -H 'Cookie: lang=en; sessionid=«T»' https://a.test",
    "curl, a form": "curl -d 'user=ann&password=«P»&a=1' https://a.test",
    "mysql": "mysql -u root -p«P» shop",
    "sshpass": "sshpass -p '«P»' ssh ann@a.test",
    "redis-cli": "redis-cli -h db -a «P» ping",
    "docker login": "docker login -u ann -p «P» registry.test",
    "an HTTP log": "> GET / HTTP/1.1\n> Authorization: Bearer «T»\n",
    "Python": 'password = "«P»"',
    "Python, typed": 'api_key: str = "«T»"',
    "Python, a keyword": "connect(user='app', password='«P»')",
    "Python, a dict": "print({'user': 'app', 'password': '«P»'})",
    "Python, an item": 'os.environ["SERVICE_TOKEN"] = "«T»"',
    "Python, a default": 'os.getenv("DB_PASSWORD", "«P»")',
    "Django": "SECRET_KEY = 'django-insecure-«T»'",
    "JavaScript": "const apiKey = `«T»`;",
    "JavaScript, an object": "init({ clientSecret: '«T»', a: 1 })",
    "Go": 'token := "«T»"',
    "Go, typed": 'var dbPassword string = "«P»"',
    "Java": 'private static final String PASSWORD = "«P»";',
    "Ruby": ":password => '«P»'",
    "PHP": "define('DB_PASSWORD', '«P»');",
    "SQL": "CREATE USER app IDENTIFIED BY '«P»';",
    "SQL, Postgres": "ALTER ROLE app WITH PASSWORD '«P»';",
    "GraphQL": 'mutation { login(user: "ann", password: "«P»") { id } }',
    "JSON in text": 'the file has {"private_token": "«T»"} in it',
    "JSON, escaped in text": r'got "{\"password\": \"«P»\"}"',
    "Markdown": "**Password:** `«P»`",
    "XML": "<user>ann</user><password>«P»</password>",
    "XML, a namespace": "<n1:password>«P»</n1:password>",
    "XML, WS-Security": '<wsse:Password Type="urn:text">«P»</wsse:Password>',
    "XML, CDATA": "<Password><![CDATA[«P»]]></Password>",
    "XML, an attribute": '<db user="app" password="«P»"/>',
    "XML, key and value": '<add key="ApiKey" value="«T»"/>',
    "XML, a property": '<property name="password">«P»</property>',
    "plist": "<key>ApiKey</key>\n<string>«T»</string>",
    "ODBC": "Driver=x;Uid=app;Pwd=«P»;Encrypt=yes",
    "ADO.NET": "Server=db;User Id=app;Password=«P»;",
    "libpq": "host=db user=app password=«P» dbname=shop",
    "JDBC": "jdbc:mysql://db/shop?user=app&password=«P»",
    "JDBC, Oracle": "jdbc:oracle:thin:app/«P»@db:1521:shop",
    "Service Bus": "Endpoint=sb://a.test/;SharedAccessKeyName=root;SharedAccessKey=«T»=",
    "pgpass": "db.test:5432:shop:app:«P»\n",
    "Terraform, a variable": 'variable "db_password" {\n  type    = string\n  default = "«P»"\n}',
    "Hadoop": "<name>fs.s3a.secret.key</name>\n  <value>«T»</value>",
    "a cookie jar": "a.test\tFALSE\t/\tTRUE\t0\tsid\t«T»\n",
    "sqlplus": "sqlplus -S app/«P»@shop",
    "a setter": 'source.setPassword("«P»");',
    "a builder": "Client.builder().apiKey('«T»').build()",
    "requests": 'get(url, auth=("ann", "«P»"))',
    "smtplib": "server.login('ann@a.test', '«P»')",
    "a fallback": 'const key = process.env.API_KEY ?? "«T»";',
    "fish": "set -gx API_KEY «T»\n",
    "grep in colour": "DB_\x1b[01;31m\x1b[KPASSWORD\x1b[m\x1b[K=«P»\n",
    "a table": "| api_key | «T» |",
    "Wi-Fi": 'psk="«P»"',
    "LDAP": "bindpw «P»\n",
    "MySQL's log": "A temporary password is generated for root@localhost: «P»\n",
    "chpasswd": 'echo "ann:«P»" | sudo chpasswd',
    "a pipe": "echo «P» | docker login -u ann --password-stdin",
    "a list of arguments": '$ run ["mysql", "--password", "«P»"]',
    "gh": "gh secret set DEPLOY -R a/b --body «T»",
    "a URL": "postgres://app:«P»@db/shop",
    "a URL with no user": "redis://:«P»@cache:6379",
    "a URL, a token": "git clone https://«T»@git.test/a.git",
    "a URL, a query": "see https://a.test/v1?access_token=«T»&a=1",
    "a URL, a signature": "https://a.test/b?sv=2024&sig=«T»%3D",
    "a Sentry DSN": "https://«H»@o1.ingest.test/7",
    "a Teams webhook": "https://a.test/webhookb2/x/IncomingWebhook/«H»/y",
    "a password hash": "ann:$2b$12$«T»",
    "a PEM key": "-----BEGIN EC PRIVATE KEY-----\n«T»\n«H»\n-----END EC PRIVATE KEY-----",
    "a PuTTY key": "Private-Lines: 1\n«T»\nPrivate-MAC: 0",
    "a JWT": "use eyJhbGciOiJIUzI1NiJ9.eyJzdWIiOiIxIn0.«T» now",
    **{
        f"a key that begins {prefix}": f"use {prefix}«T» now"
        for prefix in (
            "hvs.",
            "dop_v1_",
            "dckr_pat_",
            "glsa_",
            "sntrys_",
            "ntn_",
            "sbp_",
            "PMAK-",
            "tskey-auth-",
            "hf_",
        )
    },
}
DOCUMENTS = {
    "private_token": '{"private_token": "«T»"}',
    "subject_token": '{"subject_token": "«T»"}',
    "a token": '{"token": "«T»"}',
    "a qualified token": '{"deployToken": "«T»"}',
    "a qualified secret": '{"totp_secret": "«T»"}',
    "a qualified key": '{"encryptionKey": "«H»"}',
    "pwd": '{"pwd": "«P»"}',
    "a confirmation": '{"password_confirmation": "«P»"}',
    "Docker": '{"auths": {"r.test": {"auth": "«T»"}}}',
    "name and value": '{"env": [{"name": "DB_PASSWORD", "value": "«P»"}]}',
    "Vault, a login": '{"lease_duration": 0, "auth": {"client_token": "s.«T»", "policies": ["a"]}}',
    "Vault, a secret": '{"lease_duration": 0, "data": {"data": {"host": "db.test", "stripe": "«P»"}}}',
    "Secrets Manager": '{"Name": "a", "SecretString": "«P»"}',
    "Secrets Manager, a document": r'{"SecretString": "{\"port\": 1, \"db\": \"«P»\"}"}',
    "Secrets Manager, binary": '{"SecretBinary": "«B»"}',
    "Parameter Store": '{"Parameter": {"Value": "«P»", "Type": "SecureString"}}',
    "KMS": '{"KeyId": "a", "Plaintext": "«B»"}',
    "Key Vault": '{"value": "«P»", "id": "https://a.vault.azure.net/secrets/db/1"}',
    "Azure storage": '{"keys": [{"keyName": "key1", "value": "«T»=="}]}',
    "Azure's command line": '[{"keyName": "key1", "permissions": "FULL", "value": "«T»=="}]',
    "Terraform's output": '{"db_password": {"sensitive": true, "type": "string", "value": "«P»"}}',
    "arguments": '{"Cmd": ["mysql", "--password", "«P»", "shop"]}',
    "Secret Manager": '{"name": "projects/1/secrets/db/versions/1", "payload": {"data": "«B»"}}',
    "Kubernetes": '{"kind": "Secret", "data": {"db": "«B»"}}',
    "Doppler": '{"secrets": {"DB": {"raw": "«P»", "computed": "«P»"}}}',
    "Infisical": '{"secret": {"secretValue": "«P»"}}',
    "1Password": '{"fields": [{"type": "CONCEALED", "value": "«P»"}]}',
}
HEADERS = ["ApiToken", "X-Vault-Token", "DD-API-KEY", "X-Shopify-Access-Token", "Proxy-Authorization", "X-AppKey"]
DOUBTFUL = [
    "user,password\nann,«T»",
    "«T» is the new secret",
    "my password is «P».",
    "use the token «T» for it",
    '{"key": "«H»"}',
    "session: «T»\nsessionId=«T»",
]


def planted(template, seed):
    chance = random.Random(f"{template}{seed}")
    values = {
        "P": f"{chance.choice(['hunter', 'Sommer', 'tr0ub4dor', 'k9-Lobster_'])}{chance.randrange(1000, 9999)}",
        "T": "".join(chance.choices(string.ascii_letters + string.digits, k=32)),
        "H": chance.randbytes(16).hex(),
    }
    for name, value in (values | {"B": base64.b64encode(values["P"].encode()).decode()}).items():
        template = template.replace(f"«{name}»", value)
    return template, list(values.values())


def test_there_are_over_a_hundred_kinds():
    assert len(TEXTS) + len(DOCUMENTS) + len(HEADERS) > 130


@pytest.mark.parametrize("kind", TEXTS)
def test_a_secret_in_text_goes_from_a_prompt_an_answer_and_a_stream(kind):
    for seed in range(3):
        text, secrets = planted(TEXTS[kind], seed)
        prompt = sent(redactor(), {"messages": [{"content": text}]})["messages"][0]["content"]
        page = b"".join(answered(redactor(), [text.encode()], "text/plain")).decode()
        assert not any(secret in redacted for secret in secrets for redacted in (prompt, page))
        assert len(page) == len(text)
        assert sent(redactor(), {"text": page}) == {"text": page}
    if "PuTTY" not in kind:
        deltas = [b"data: %b\n\n" % json.dumps({"delta": text[at : at + 3]}).encode() for at in range(0, len(text), 3)]
        chunks = answered(redactor(), deltas, "text/event-stream")
        assert "".join(json.loads(chunk[6:])["delta"] for chunk in chunks) == page


@pytest.mark.parametrize("kind", DOCUMENTS)
def test_a_secret_in_a_document_goes_from_an_answer_and_a_tool_result(kind):
    text, secrets = planted(DOCUMENTS[kind], 0)
    answer = b"".join(answered(redactor(), [text.encode()]))
    assert not reveals(answer, *secrets) and len(answer) == len(text) and "db.test" in f"{answer}db.test"
    assert not reveals(sent(redactor(), {"messages": [{"content": text}]})["messages"][0]["content"], *secrets)


def test_the_settings_beside_a_stored_secret_stay():
    settings = {"host": "db-2.internal", "region": "eu-west-1", "username": "app", "port": "5432", "engine": "postgres"}
    answer = answered_json(redactor(), {"lease_duration": 0, "data": {"data": {**settings, "db": "hunter2468"}}})
    assert answer["data"]["data"] == {**settings, "db": "RtpA0001xx"}


@pytest.mark.parametrize("name", HEADERS)
def test_a_secret_in_a_header_goes(name):
    value, secrets = planted("«T»", 0)
    assert not reveals(
        redactor().request(Request.at("GET", "https://a.test/", [(name, value)])).headers[0][1], *secrets
    )


def findings(tmp_path, text):
    step = event(1)
    step.request = redactor().request(Request.at("POST", "https://a.test/", [], json.dumps({"a": text}).encode()))
    step.response = Response(200)
    return list(scan(open_cassette(str(write(tmp_path / "run.tape", [step]))), Settings(), {}))


@pytest.mark.parametrize("template", DOUBTFUL)
def test_scan_reports_what_is_too_doubtful_to_redact(tmp_path, template):
    text, _ = planted(template, 0)
    assert sent(redactor(), {"a": text}) == {"a": text}
    assert [finding.part for finding in findings(tmp_path, text)] == ["request"]


@pytest.mark.parametrize(
    ("line", "what"), [(f"{'3f9c2ab1' * 4}-us12", "Mailchimp key"), (f"sl_token = {'a7k2m9q4' * 8}", "SoftLayer key")]
)
def test_scan_finds_a_key_with_no_prefix_in_the_middle_of_a_long_text(line, what):
    redacting = Redactor(list(_widest_rules()), {})
    redacting.text(f"{'lorem ipsum ' * 100}\n{line}\n{'dolor sit ' * 100}")
    assert what in dict(redacting.vault.found)


def zipped(text):
    with zipfile.ZipFile(file := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr(".env", text * 3)
    return file.getvalue()


@pytest.mark.parametrize(
    "wrap",
    [
        zipped,
        lambda text: json.dumps({"file": base64.b64encode(zipped(text)).decode()}).encode(),
        lambda text: json.dumps({"content": base64.encodebytes(f"# {'.' * 50}\n{text}".encode()).decode()}).encode(),
        lambda text: json.dumps({"choices": [{"message": {"content": text}}]}).encode(),
    ],
    ids=["ZIP", "ZIP in base64", "base64", "made up by a model"],
)
def test_scan_reports_a_password_that_redaction_left_in_an_answer(tmp_path, wrap):
    step = event(1)
    step.response = Response(200, [], Body.of(wrap("DB_PASSWORD=newpass456\n")))
    assert redactor().response(step.response, Author.MODEL).body.read() == step.response.body.read()
    found = scan(open_cassette(str(write(tmp_path / "run.tape", [step]))), Settings(), {})
    assert [(each.part, each.what) for each in found] == [("response", "value of DB_PASSWORD")]


def test_a_secret_goes_from_variables_that_end_in_nul():
    assert sent(redactor(), {"a": "A=1\0DB_PASSWORD=cat-1984\0B=2"})["a"].split("\0")[::2] == ["A=1", "B=2"]
    assert "cat-1984" not in sent(redactor(), {"a": "A=1\0DB_PASSWORD=cat-1984\0B=2"})["a"]


def test_labels_and_masks_in_an_answer_stay():
    data = {"de": {"password": "Passwort", "api_key": "API-Schlüssel"}, "keys": [{"api_key": "sk-...abcd"}]}
    assert answered_json(redactor(), data) == data


def test_scan_reports_what_is_new_in_a_text_that_grows_or_changes_and_nothing_in_an_image(tmp_path):
    lines = "lorem ipsum\n" * 500
    image = base64.b64encode(random.Random(0).randbytes(6000)).decode()
    texts = [f"{lines}ann@a.test\nbob@", f"{lines}ann@a.test\nbob@b.test\n{lines}", f"cy@c.test\n{lines}"]
    texts += [f"{image}/4111111111111111/{image}", f"{image} 5555555555554444 {image}"]
    steps = [event(seq, json.dumps({"prompt": text}).encode()) for seq, text in enumerate(texts, 1)]
    found = scan(open_cassette(str(write(tmp_path / "run.tape", steps))), Settings(), {})
    assert [(each.seq, each.hint[:1]) for each in found] == [(1, "a"), (2, "b"), (3, "c"), (5, "5")]


def test_scan_reports_no_placeholder(tmp_path):
    text = "\n".join(planted(template, 0)[0] for template in TEXTS.values())
    assert [finding.hint for finding in findings(tmp_path, text)] == ["an… (10 characters)"]  # ann@a.test


CODE = """
def login(user, password: str, token: Optional[str] = None, api_key=None):
    password = getpass("Password: ")
    self.password = password
    token = response.json()["access_token"]
    secret_key = settings.SECRET_KEY
    client = Client(api_key=os.environ["OPENAI_API_KEY"], password=args.password)
    connect(
        password=db_password,
        token=token2
    )
    print("password: " + password + " for " + user)
    if password == "": raise ValueError("password: too short")
    fields = ["password", "email"]
    labels = {"password": "Enter your password", "token": "usd-coin", "key": "staging_flags_v2"}
    headers = {"Authorization": f"Bearer {token}"}
    url = f"postgres://{user}:{password}@{host}/db"
api_key=os.environ["OPENAI_API_KEY"]
password=self.password1
+password=args.password2
"password": "Contraseña",
value = get_secret("prod-db-2024-key") or keyring.get_password("service1", user)
| password | varchar(255) |
echo "done 100" | tee log; ports = "5432:5432"; session.login("user", "password")
interface User { password: string; apiKey?: string }
const password = req.body.password;
    password: SecretStr
    password: z.string().min(8),
DB_PASSWORD=${DB_PASSWORD}
API_KEY=your-api-key-here
TOKEN_FILE=/run/secrets/token
PWD=/srv/Application
  password: ${{ secrets.DB_PASSWORD }}
  token: <your token>
  key: app.kubernetes.io/name
<input type="password" name="password"> <label for="password">Password</label>
mysql -u root -p shop; docker run -u 1000:1000 app; ssh://git@git.test/a.git
The key: keep it simple. A password is required. Bearer authentication is used.
"""


@pytest.mark.parametrize("line", CODE.strip().splitlines())
def test_code_and_prose_about_secrets_stay(line):
    assert sent(redactor(), {"text": f"{line}\n"}) == {"text": f"{line}\n"}


def test_data_under_the_names_of_secrets_stays():
    data = {
        "tokens": [{"token": each} for each in ("COVID-19", "usd-coin", "getUserById2", "2024-01-15", "_function1")],
        "has_password": 0,
        "private_key": "keys/deploy.pem",
        "pwd": "/srv/app1",
        "args": ["--no-password", "shop-2024", "--password", "--host", "db-1984", "--token", "usd-coin"],
        "api_key": {"value": "enabled"},
        "require_api_key": "true",
        "password": "This field is required.",
        "secret": "prod-db-credentials",
        "next_page_token": "q7Lw02Zk9Xv4Rr81Tb",
        "NextContinuationToken": "q7Lw02Zk9Xv4Rr81Tc",
        "idempotency_key": "q7Lw02Zk9Xv4Rr81Td",
    }
    assert answered_json(redactor(), data) == sent(redactor(), data) == data
    request = Request.at(
        "DELETE", "https://a.test/kv?key=staging_flags_v2&token=shiba-inu", [("Cookie", "cart_id=48213")]
    )
    assert redactor().request(request) == request
