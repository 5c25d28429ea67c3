"""The order in which `--help` and the reference list the options. It is the same for every command."""

from collections.abc import Collection

MAIN, RUNNING = "Main options", "Running"
_PANELS = {
    "The lists": "n_groups items_per_group top model period forecast new_items lead_time scores previous "
    "keep_groups names name_column",
    "Evidence and cost": "backtest cuts ways control cost_per_user discount holdout certify user_attributes",
    "Items": "item_weights weight_column missing_weight categories category_column max_per_category pin_items "
    "require_items only_items exclude_items min_new_items item_markets",
    "Users": "only_users exclude_users user_weights user_markets new_users fallback",
    "Pairs of a user and an item": "exclude_recent exclude_pairs forbid_pairs only_pairs exclude_self undirected",
    "Budget and stock": "max_users max_offers min_offers min_group_size max_group_size",
    "Training": "rank iterations regularization alpha learning_rate",
    "Writing the result": "out out_format out_layout out_table out_database",
    "Choosing rows and values": "where since until duplicates half_life transform min_item_users top_items merge_items "
    "merge_column",
    "Reading the input": "table query user_column item_column value_column price_column date_column drop_column layout "
    "header separator item_separator decimal date_order encoding side_encoding missing_marker skip_bad_lines "
    "skip_missing_ids transpose user_ids item_ids user_factors item_factors id_column features_column",
    "The search": "method methods precision metric time_limit restarts init seed threshold epsilon cantor_groups "
    "cantor_sample cantor_epsilon cantor_iterations cantor_new_representatives cantor_depth",
    RUNNING: "as_json quiet threads scheduler cluster help",
}
PANELS = {title: names.split() for title, names in _PANELS.items()}


def in_panels(names: Collection[str], main: Collection[str] = ()) -> dict[str, list[str]]:
    """The `main` options come first, and so does any that has no panel."""
    order = [name for members in PANELS.values() for name in members]
    first = [name for name in names if name not in order] + [name for name in order if name in main]
    others = {title: [name for name in each if name in names and name not in first] for title, each in PANELS.items()}
    return {title: members for title, members in {MAIN: first, **others}.items() if members}
