"""The one table of which change wakes which reconciler, and of who else hears of changes."""

import asyncio
import time
from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import Any, Generic, NamedTuple, TypeVar

from sandkeeper.controller.cluster import CachedCluster, hashed_name, orphaned_from
from sandkeeper.controller.lifetime import kept_volumes
from sandkeeper.controller.lifetime.ending import claim_key
from sandkeeper.controller.queue import Queue
from sandkeeper.controller.reconcilers import Reconcilers
from sandkeeper.controller.sandboxes.children import note_loss
from sandkeeper.kube.cache import Listener, tell
from sandkeeper.kube.resource import Key
from sandkeeper.kube.store import Store
from sandkeeper.policies import keys
from sandkeeper.policies.claims import status
from sandkeeper.policies.kept_volumes import is_left
from sandkeeper.policies.kinds import Claim, Pod, Policy, Sandbox, Template, View
from sandkeeper.policies.pools import network_policy, ranges
from sandkeeper.policies.sandboxes.status import Children, quiet_until
from sandkeeper.policies.selectors import covers

T = TypeVar("T", bound=View)
# After this many of the objects that a new leader finds, other work gets a turn on the event loop.
_CHUNK = 50
# What a reconcile reads of an object. It is woken when that changes, or the object comes or goes.
ALL, SPEC, LABELS, PRESENCE = (
    None,
    attrgetter("generation"),
    attrgetter("labels"),
    attrgetter("uid"),
)


class Trigger(NamedTuple, Generic[T]):
    store: Store[T]
    reads: Callable[[T], object] | None
    queue: Queue
    whom: Callable[[T], Iterable[View | Key | None]]  # asked of the old version and of the new
    after: Callable[[Key], float] | None = None  # to serve many changes with one reconcile

    def fire(self, old: T | None, new: T | None) -> None:
        if old and new and self.reads and self.reads(old) == self.reads(new):
            return
        cause = new.metadata["resourceVersion"] if new and not new.is_deleting else ""
        woken = (each for obj in (old, new) if obj for each in self.whom(obj) if each)
        for key in dict.fromkeys(each.key if isinstance(each, View) else each for each in woken):
            self.queue.add(key, self.after(key) if self.after else 0, cause=cause)


def _triggers(c: CachedCluster, r: Reconcilers) -> list[Trigger[Any]]:
    q, pools_soon, deadlines_soon = c.queues, c.pool_delay, r.endings.delay

    def if_claim_waits(sandbox: Sandbox | None) -> list[Claim | None]:
        """A claim that is not Ready, or has an extension to pass on, reads all of its Sandbox."""
        claim = c.claim_of(sandbox) if sandbox else None
        return (
            [claim] if claim and (not claim.is_ready or keys.EXTEND_BY in claim.annotations) else []
        )

    def sandbox_of(child: View) -> list[Key]:
        """Its owner, or else the Sandbox whose name it has."""
        return [child.owner_key("Sandbox") or child.key]

    def unless_starting(pod: Pod) -> list[Key]:
        sandbox = c.sandbox_of(pod)
        return (
            [] if sandbox and quiet_until(sandbox, Children(pod), time.time()) else sandbox_of(pod)
        )

    def claims_of(template: Template) -> list[Claim]:
        waiting = (c.unbound_claims_by_pool[pool.key] for pool in c.pools_by_template[template.key])
        return [
            *c.claims_by_awaited[template.namespace],
            *(each for pool in waiting for each in pool),
        ]

    def homes(obj: Policy | View) -> list[str]:
        if isinstance(obj, Policy):
            return [home.name for home in c.namespaces.all() if covers(obj, home)]
        return [obj.name]

    def in_homes(index: Any, obj: View) -> list[Any]:
        return [each for where in homes(obj) for each in index[where]]

    def deadlines_in_homes(obj: View) -> list[Key]:
        return [
            key for s in in_homes(c.sandboxes_by_namespace, obj) for key in r.endings.keys_of(s)
        ]

    table: list[Trigger[Any]] = [
        # A claim that is gone and was never bound may still hold a member or a place.
        Trigger(c.claims, ALL, q.claims, lambda o: [c.claims.get(o.key) if o.sandbox_name else o]),
        Trigger(
            c.claims,
            status.read_by_sandbox,
            q.sandboxes,
            lambda o: c.sandboxes_by_owner[o.uid] if c.claims.holds(o) else (),
        ),
        Trigger(c.claims, ALL, q.deadlines, r.endings.keys_of, deadlines_soon),
        Trigger(c.sandboxes, ALL, q.sandboxes, lambda o: [o]),
        Trigger(c.sandboxes, PRESENCE, q.sandboxes, lambda o: c.sandboxes_by_hash[hashed_name(o)]),
        Trigger(c.sandboxes, status.read_by_claim, q.claims, lambda o: [c.claim_of(o)]),
        Trigger(
            c.sandboxes, ALL, q.claims, lambda o: [*if_claim_waits(o), *c.claims_by_awaited[o.key]]
        ),
        # Its name is taken, or free again.
        Trigger(c.sandboxes, PRESENCE, q.claims, lambda o: [c.claims.get(o.key)]),
        Trigger(
            c.sandboxes,
            ALL,
            q.pools,
            lambda o: [o.owner_key("SandboxWarmPool"), *c.pools_by_hash[orphaned_from(o)]],
            pools_soon,
        ),
        Trigger(
            c.sandboxes,
            network_policy.probed_by,
            q.templates,
            r.templates.needed_by,
            r.templates.delay,
        ),
        Trigger(c.sandboxes, ALL, q.deadlines, r.endings.keys_of, deadlines_soon),
        Trigger(
            c.sandboxes,
            attrgetter("policy_names"),
            q.policies,
            lambda o: [("", name) for name in o.policy_names],
            lambda _: 1,
        ),
        Trigger(c.sandboxes, PRESENCE, q.volumes, partial(kept_volumes.left_by, c), lambda _: 0.1),
        Trigger(c.pods, ALL, q.sandboxes, unless_starting),
        Trigger(c.pods, ALL, q.claims, lambda o: if_claim_waits(c.sandbox_of(o))),
        Trigger(
            c.pods,
            PRESENCE,
            q.deadlines,
            lambda o: r.endings.keys_of(s) if (s := c.sandbox_of(o)) else (),
            deadlines_soon,
        ),
        Trigger(c.services, ALL, q.sandboxes, sandbox_of),
        Trigger(
            c.volumes,
            ALL,
            q.sandboxes,
            lambda o: [kept_volumes.holder_key(o)] if is_left(o) else sandbox_of(o),
        ),
        Trigger(c.volumes, ALL, q.volumes, partial(kept_volumes.left_by, c), lambda _: 0.1),
        Trigger(c.pools, SPEC, q.pools, lambda o: [o]),
        Trigger(c.pools, ALL, q.pools, lambda o: [o], pools_soon),
        Trigger(c.pools, SPEC, q.claims, lambda o: c.unbound_claims_by_pool[o.key]),
        Trigger(c.templates, ALL, q.templates, lambda o: [o]),
        Trigger(c.templates, PRESENCE, q.templates, lambda o: c.templates_by_hash[hashed_name(o)]),
        Trigger(c.templates, SPEC, q.pools, lambda o: c.pools_by_template[o.key]),
        Trigger(c.templates, SPEC, q.claims, claims_of),
        Trigger(
            c.network_policies,
            ALL,
            q.templates,
            lambda o: [(o.namespace, o.name.removesuffix(network_policy.SUFFIX))],
        ),
        Trigger(c.sandbox_policies, ALL, q.policies, lambda o: [o], lambda _: 0.2),
    ]
    addressed: list[Store[View]] = [c.nodes, c.service_ranges, c.api_endpoints]
    for store in addressed:
        table.append(
            Trigger(
                store,
                ranges.public_ranges,
                q.templates,
                r.templates.with_ranges_of,
                r.templates.delay,
            )
        )
    selecting: list[tuple[Store[Any], Any]] = [(c.sandbox_policies, SPEC), (c.namespaces, LABELS)]
    for store, reads in selecting:
        table += [
            Trigger(store, reads, q.sandboxes, partial(in_homes, c.sandboxes_by_namespace)),
            Trigger(store, reads, q.templates, partial(in_homes, c.templates_by_namespace)),
            Trigger(store, reads, q.pools, partial(in_homes, c.pools_by_namespace)),
            Trigger(store, reads, q.deadlines, deadlines_in_homes, deadlines_soon),
        ]
    return table


def keep_tables(c: CachedCluster, r: Reconcilers) -> None:
    """A standby keeps these tables too, so that it can lead at once."""

    def refresh_member(old: View | None, new: View | None) -> None:
        versions = filter(None, (old, new))
        for key in {
            each.key if isinstance(each, Sandbox) else each.owner_key("Sandbox")
            for each in versions
        }:
            if key:
                r.members.refresh(key)

    c.sandboxes.listeners += [refresh_member, r.concurrency.sandbox_changed, r.quotas.changed]
    c.pods.listeners += [refresh_member, r.concurrency.pod_changed, r.quotas.changed]
    c.pods.listeners.append(partial(note_loss, c))
    for store in (c.claims, c.volumes, c.services):
        store.listeners.append(r.quotas.changed)
    c.sandbox_policies.listeners.append(r.concurrency.policy_changed)
    c.namespaces.listeners.append(r.concurrency.namespace_changed)


async def start(c: CachedCluster, r: Reconcilers) -> None:
    """Act on every change from now on, and on all that is in the caches."""

    def drop_timers(queue: Queue, old: View | None, new: View | None) -> None:
        if old and not new:
            queue.forget(old.key)
            c.queues.deadlines.forget(claim_key(old) if isinstance(old, Claim) else old.key)

    # In the order in which a new leader goes through them. A pool wakes the claims that wait for
    # it, so those are served ahead of the many others.
    heard: dict[Store[Any], list[Listener[Any]]] = {
        c.templates: [],
        c.network_policies: [],
        c.pools: [r.orphans.changed],
        c.claims: [
            partial(drop_timers, c.queues.claims),
            r.orphans.changed,
            r.binder.claim_changed,
        ],
        c.sandboxes: [
            partial(drop_timers, c.queues.sandboxes),
            r.orphans.changed,
            r.pools.sandbox_changed,
        ],
        c.volumes: [r.orphans.changed],
        c.pods: [r.orphans.changed, r.metrics.meter.pod_changed],
        c.services: [r.orphans.changed],
    }
    heard[c.claims].append(r.metrics.endings.claim_changed)
    heard[c.sandboxes] += r.metrics.of_sandboxes
    # Shown as new, each policy and each namespace would wake all of the above once more.
    found = [(store, obj.key) for store in heard if store is not c.pods for obj in store.all()]
    found += [(c.pods, pod.key) for pod in c.pods.all()]
    for trigger in _triggers(c, r):
        heard.setdefault(trigger.store, []).append(trigger.fire)
    for store, listeners in heard.items():
        store.listeners += listeners
    c.scheduler.start()
    for count, (store, key) in enumerate(found, 1):
        for listener in heard[store] if (obj := store.get(key)) else ():
            tell(listener, None, obj)
        if count % _CHUNK == 0:
            await asyncio.sleep(0)
    for policy in c.sandbox_policies.all():
        c.queues.policies.add(policy.key)
