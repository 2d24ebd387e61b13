"""One model in each of several regions, each behind its own edge."""

import pulumi
from regions import serve_in

from inferstack import Deployment, Edge, LwsTarget, parse, plan_deployment

config = pulumi.Config()
target = parse(LwsTarget, config.require_object("target"), "target")
plan = plan_deployment("chat", parse(Deployment, config.require_object("deployment"), "deployment"), target)
settings = parse(Edge, config.get_object("edge") or {}, "edge")

for region, place in config.require_object("regions").items():
    edge = serve_in(region, place, plan, settings)
    pulumi.export(region, {"url": edge.url, "apiKey": edge.api_key})
