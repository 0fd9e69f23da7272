import pytest

from retape.matching.rebinding import with_rpc_ids
from retape.store.body import Chunk


@pytest.mark.parametrize(
    "text",
    [
        '{"result": {"id": 1}, "id": ID, "jsonrpc": "2.0"}',
        '[{"jsonrpc": "2.0", "id": ID}, {"jsonrpc": "2.0", "id": ID}, {"id": 1}]',
        'id: 1\r\ndata: {"jsonrpc": "2.0",\r\ndata: "id": ID\r\ndata: }\r\n\r\n',
        'data: {"jsonrpc": "2.0", "method": "ask", "id": 1, "params": {"progressToken": ID}}\n\n',
        '{"jsonrpc": "2.0", "id": ID}\n{"jsonrpc": "2.0", "id": true}\n{"jsonrpc": "2.0", "id": 1, "result": "cut sh',
    ],
)
def test_only_the_clients_ids_in_whole_messages_are_rebound(text):
    [chunk] = with_rpc_ids([Chunk(text.replace("ID", "1").encode())], {1: "new"})
    assert chunk.data.decode() == text.replace("ID", '"new"')
