"""The end-to-end tests of `hack/test --quick`: those that cover the most for their time."""

from collections import Counter

import pytest

# Files, and single tests of other files.
INCLUDED = {
    "test_audit_records.py",
    "test_direct.py",
    "test_endpoints.py",
    "test_faults.py",
    "test_kubernetes_api.py",
    "test_landing.py",
    "test_live_pod.py",
    "test_roles.py",
    "test_routes.py",
    "test_rules.py",
    "test_snapshots.py",
    "test_stock.py",
    "test_templates.py",
    "test_traffic.py",
    "test_webhook.py",
    "test_b_is_answered_while_a_holds_150_streams",
    "test_caller_in_several_tenants_chooses",
    "test_issuer_audience_expiry_and_algorithm_are_checked",
    "test_one_command_a_key_and_a_create_with_no_restart",
    "test_projects_inherit_and_are_picked_by_header_or_key",
    "test_revocation_ends_that_keys_streams_and_no_others",
}
# Tests of those files that take seconds each, as most wait for a timeout or start a server.
EXCLUDED = {
    "test_callers_own_keys_with_a_file_that_the_server_reads_too",
    "test_check_is_repeated_with_no_traffic",
    "test_create_may_take_longer_than_other_calls",
    "test_flood_of_strangers_is_summarised",
    "test_large_transfers_take_constant_memory",
    "test_new_tenant_waits_for_its_namespace_and_then_for_the_server",
    "test_older_objects_can_be_updated_and_cleaned_up",
    "test_older_shared_server_gets_its_label_from_the_webhook",
    "test_quiet_streams_outlast_every_timeout",
    "test_sandbox_that_never_answers_an_upload_gives_504",
    "test_server_that_comes_back_without_keys_gets_no_traffic",
    "test_stale_watch_vouches_for_no_address",
    "test_starts_reloads_and_stops",
    "test_stream_that_needed_a_look_up_ends_when_the_sandbox_moves",
    "test_upload_may_take_longer_than_any_timeout",
    "test_view_list_that_is_too_large_fails_clearly_and_works_in_pages",
    "test_warn_mode_admits_and_a_dead_webhook_fails_closed",
}


class QuickRun:
    """A pytest plugin that deselects the other tests, and lists them by file at the end."""

    def __init__(self):
        self.collected, self.left_out = Counter(), Counter()

    @pytest.hookimpl(tryfirst=True)
    def pytest_collection_modifyitems(self, config, items):
        names = {test: {test.path.name, test.originalname} for test in items}
        unknown = (INCLUDED | EXCLUDED).difference(*names.values())
        if unknown and config.args_source == config.ArgsSource.TESTPATHS:
            raise pytest.UsageError(f"tests/quick.py names what does not exist: {sorted(unknown)}")
        chosen = {test for test in items if names[test] & INCLUDED and not names[test] & EXCLUDED}
        others = [test for test in items if test not in chosen]
        self.collected.update(test.path.name for test in items)
        self.left_out.update(test.path.name for test in others)
        config.hook.pytest_deselected(items=others)
        items[:] = [test for test in items if test in chosen]

    def pytest_terminal_summary(self, terminalreporter):
        terminalreporter.section("left out by --quick; run hack/test for these")
        for file, count in sorted(self.left_out.items()):
            share = "all" if count == self.collected[file] else f"{count} of"
            terminalreporter.line(f"{file}: {share} {self.collected[file]}")
