"""Which stays belong to one patient, by any column of any table that tells."""

import numpy as np
import polars as pl

from icucast.errors import InputError, listing
from icucast.sources.tables.columns import read_ids
from icucast.sources.tables.headers import PATIENT_NAMES, header_key, is_patient_id
from icucast.sources.tables.rows import Table

LINKS = pl.Schema({"stay_id": pl.String(), "kind": pl.String(), "id": pl.String()})  # `kind` is the column's name
OWN_KIND = PATIENT_NAMES[0]


def patient_links(table: Table, rows: pl.DataFrame, stay_ids: pl.Series) -> pl.DataFrame:
    """The ids that these rows give for the patients of their stays, as `LINKS`."""
    kinds = {name: header_key(name) for name in table.columns if is_patient_id(name)}
    if own := table.column("patient_id"):
        kinds[own] = OWN_KIND
    links = [pl.DataFrame(schema=LINKS)]
    for name, kind in kinds.items():
        pairs = pl.DataFrame({"stay_id": stay_ids, "id": read_ids(table, rows, name, required=False)})
        links.append(pairs.drop_nulls().unique().select("stay_id", kind=pl.lit(kind), id="id"))
    return pl.concat(links)


def patients_of(stay_ids: pl.Series, links: pl.DataFrame, where: str) -> pl.Series:
    """The patient of each stay, or null. Stays that share an id of any kind, even through others, have one."""
    links = links.drop_nulls().unique()
    _refuse_shared_stays(links, where)
    # A filler such as "unknown" or 0 ties nobody.
    filler = (pl.len().over("kind", "id") > max(10, len(stay_ids) / 10)) & (pl.col("kind") != OWN_KIND)
    links = links.filter(~filler)
    if links["kind"].n_unique() > 1 or links["stay_id"].is_duplicated().any():
        links = _joined(links)
    return stay_ids.to_frame("stay_id").join(links, on="stay_id", how="left", maintain_order="left")["id"]


def _refuse_shared_stays(links: pl.DataFrame, where: str) -> None:
    """Refuse a stay with two patients. A few stays may have two record numbers, as after records are merged."""
    for (kind,), own in links.sort("kind").group_by("kind", maintain_order=True):
        shared = own.filter(pl.col("stay_id").is_duplicated())
        if len(shared) > (0 if kind == OWN_KIND else len(own) / 2):
            stay = shared["stay_id"].min()
            raise InputError(
                f"{where}: stay {stay!s} belongs to the patients {listing(shared.filter(stay_id=stay)['id'].sort())}. "
                "Give each stay one patient_id, and the stays of different patients different ids."
            )


def _joined(links: pl.DataFrame) -> pl.DataFrame:
    """One id for each stay: the first, by kind and then by spelling, among all the stays that it is tied to."""
    from scipy.sparse import coo_array  # slow to import, and most data has one kind of id
    from scipy.sparse.csgraph import connected_components

    kinds = dict.fromkeys([*PATIENT_NAMES, *links["kind"].unique().sort()])
    links = links.sort(pl.col("kind").cast(pl.Enum(list(kinds))), "id")
    stay = links["stay_id"].rank("dense").to_numpy()
    person = len(links) + links.select(pl.struct("kind", "id").rle_id()).to_series().to_numpy() + 1
    graph = coo_array((np.ones(len(links), bool), (stay, person)), shape=(2 * len(links) + 1,) * 2)
    group = pl.Series("group", connected_components(graph, directed=False)[1][stay])
    return links.with_columns(group).select("stay_id", pl.col("id").first().over("group")).unique()
