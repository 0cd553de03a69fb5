"""Whether a client has what a package needs."""

from aurora.protocol.runs import MIB, Package, Profile


def shortfall(run_id: str, package: Package, offer: Profile) -> str | None:
    """Every requirement that the client fails, in words that follow its name."""
    needs, size, lacks = package.needs, package.code.size + package.model.size, []
    if offer.bound_to not in (None, run_id):
        lacks.append(f"serves only the package {offer.bound_to}")
    if package.python not in (None, offer.python):
        lacks.append(f"has Python {offer.python}, and code from a script needs {package.python}")
    if needs.systems is not None and offer.system.lower() not in map(str.lower, needs.systems):
        lacks.append(f"is {offer.system}, and [Library] has only {', '.join(needs.systems)}")
    for key, has, wanted in (
        ("Memory", offer.memory_bytes, needs.unit_bytes),
        ("Disk", offer.disk_bytes, size),
    ):
        if 0 < has < wanted:
            lacks.append(f"has {key} {has / MIB:g} MiB, and needs {wanted / MIB:.4g}")
    for key, score, least in (
        ("Whetstone", offer.whetstone, needs.whetstone),
        ("Dhrystone", offer.dhrystone, needs.dhrystone),
    ):
        if score is not None and score < least:
            lacks.append(f"has {key} {score:g}, and needs {least:g}")
    if needs.capability:
        if needs.capability.casefold() != (offer.capability or "").casefold():
            lacks.append(f"lacks the capability {needs.capability}")
        elif needs.version and needs.version.casefold() not in map(str.casefold, offer.versions):
            has_only = f", and has {', '.join(offer.versions)}" if offer.versions else ""
            lacks.append(f"lacks version {needs.version} of {needs.capability}{has_only}")
    return "; ".join(lacks) or None
