"""The `wire` fixture with mitmproxy and the addon in place of Retape's own listener, still in the test's process."""

import asyncio
import contextlib
import logging
from logging.handlers import BufferingHandler

from mitmproxy import addons, options
from mitmproxy.master import Master

from retape.addons.adapter import Addon
from retape.proxy.hosting import HostedListener
from support.command import wait_for
from support.wire import Proxy, Wire, loop_thread


class HostedWire(Wire):
    def _run(self, agent, session):
        errors = BufferingHandler(1000)
        errors.addFilter(lambda record: record.levelno >= logging.ERROR and "mitmproxy" in record.pathname)

        async def start():
            master = Master(options.Options(confdir=str(self._authority.folder.parent / "mitmproxy")))
            master.addons.add(*addons.default_addons(), addon := Addon("test", None, lambda session: 0))
            master.options.update(listen_host="127.0.0.1", listen_port=0, store_streamed_bodies=True)
            addon._hooks._serving = HostedListener(self._authority, session), session
            return master, asyncio.create_task(master.run())

        async def stop():
            master.shutdown()
            await running
            await server.servers.update([])
            for task in (tasks := asyncio.all_tasks() - {asyncio.current_task()}):
                task.cancel()
            await asyncio.gather(*tasks, return_exceptions=True)

        with loop_thread() as run, contextlib.ExitStack() as stack:
            master, running = run(start())
            logging.getLogger().addHandler(errors)
            stack.callback(logging.getLogger().removeHandler, errors)
            stack.callback(lambda: run(stop()))
            server = master.addons.get("proxyserver")
            wait_for(lambda: server.is_running)
            result = agent(Proxy(server.listen_addrs()[0][1], self._authority, stack))
            if asyncio.iscoroutine(result):
                result = asyncio.run(result)
        session.check()
        assert not errors.buffer, [errors.format(record) for record in errors.buffer]
        return result, session.report
