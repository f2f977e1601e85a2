"""What a decision costs when real Envoy asks for it."""

import json
from collections.abc import Sequence
from contextlib import AbstractContextManager, ExitStack
from statistics import median

from . import servers
from .load import h2load, row
from .servers import Server, rules, tollbar, user_rule


def envoy_config(port: int, tollbar_address: str) -> str:
    """Answers by itself, after asking tollbar for /limited and not for other paths."""
    types = "type.googleapis.com/envoy.extensions"

    def address(port: int) -> object:
        return {"socket_address": {"address": "127.0.0.1", "port_value": port}}

    limits = {
        "@type": f"{types}.filters.http.ratelimit.v3.RateLimitPerRoute",
        "rate_limits": [
            {"actions": [{"request_headers": {"header_name": ":path", "descriptor_key": "user"}}]}
        ],
    }
    routes = [
        {
            "match": {"path": "/limited"},
            "route": {"cluster": "self", "prefix_rewrite": "/app"},
            "typed_per_filter_config": {"limit": limits},
        },
        {"match": {"path": "/free"}, "route": {"cluster": "self", "prefix_rewrite": "/app"}},
        {"match": {"path": "/app"}, "direct_response": {"status": 200}},
    ]
    limit = {
        "@type": f"{types}.filters.http.ratelimit.v3.RateLimit",
        "domain": "demo",
        "timeout": "1s",
        "failure_mode_deny": True,
        "rate_limit_service": {"grpc_service": {"envoy_grpc": {"cluster_name": "tollbar"}}},
    }
    manager = {
        "@type": f"{types}.filters.network.http_connection_manager.v3.HttpConnectionManager",
        "stat_prefix": "bench",
        "route_config": {"virtual_hosts": [{"name": "all", "domains": ["*"], "routes": routes}]},
        "http_filters": [
            {"name": "limit", "typed_config": limit},
            {"name": "router", "typed_config": {"@type": f"{types}.filters.http.router.v3.Router"}},
        ],
    }

    def upstream(name: str, port: int) -> object:
        endpoints = [{"lb_endpoints": [{"endpoint": {"address": address(port)}}]}]
        return {
            "name": name,
            "http2_protocol_options": {},
            "load_assignment": {"cluster_name": name, "endpoints": endpoints},
        }

    listener = {
        "address": address(port),
        "filter_chains": [{"filters": [{"name": "http", "typed_config": manager}]}],
    }
    clusters = [upstream("self", port), upstream("tollbar", int(tollbar_address.split(":")[1]))]
    return json.dumps({"static_resources": {"listeners": [listener], "clusters": clusters}})


def before(server: Server) -> AbstractContextManager[Server]:
    """An Envoy that asks `server`, on the load generator's core."""
    port = servers.free_port()
    flags = ["--concurrency", 1, "--disable-hot-restart", "-l", "critical"]
    command = ["envoy", *flags, "--config-yaml", envoy_config(port, server.address)]
    return servers.running(lambda _: command, port, servers.LOAD_CORE)


def cpu_per_decision(services: Sequence[Server], rounds: int) -> list[float]:
    """Each service's median microseconds, with 32 clients and a thousand new users in each round."""
    requests, spent = 32_000, [list[float]() for _ in services]
    with ExitStack() as stack:
        proxies = [stack.enter_context(before(service)) for service in services]
        for turn in range(rounds):
            for service, proxy, own in zip(services, proxies, spent, strict=True):
                # Each of h2load's clients walks the list from its start.
                users = range(turn * requests // 32, (turn + 1) * requests // 32)
                paths = proxy.folder / "paths"
                paths.write_text("".join(f"http://{proxy.address}/limited?{user}\n" for user in users))
                started = service.cpu_seconds()
                h2load(f"--input-file={paths}", requests, 32)
                own.append((service.cpu_seconds() - started) / requests * 1e6)
    return [median(own) for own in spent]


def through_envoy() -> None:
    requests = 20_000
    with tollbar(rules(user_rule())) as server:
        with before(server) as envoy:
            free, limited = (
                h2load(f"http://{envoy.address}/{path}", requests, 1) for path in ["free", "limited"]
            )
        if server.metric("tollbar_requests_total") != requests:
            raise RuntimeError("Envoy did not ask tollbar")
    p50, p99 = (limited[at] - free[at] for at in [requests // 2, requests * 99 // 100])
    row("Latency that a request gains through Envoy", f"{p50} µs at the median, {p99} µs at p99")
