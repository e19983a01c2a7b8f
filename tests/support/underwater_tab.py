"""Drive the underwater tab in tests."""

from tests.support.tab_driver import TabDriver, create_app_context


def create_underwater_tab(home_directory, token="one", is_private=True):
    return TabDriver(create_app_context(home_directory, is_private), "underwater", token)


def get_item_ids(tab):
    return [item.id for item in tab.state.items]


def get_flagged_indices(tab, flag):
    return [index for index, item in enumerate(tab.state.items) if flag in item.flags]


def download_result(tab, **arguments):
    return tab.download_file("download_result", **arguments)


def get_return_value(generator):
    try:
        while True:
            next(generator)
    except StopIteration as stop_iteration:
        return stop_iteration.value
