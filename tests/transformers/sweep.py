"""Every model type of the installed transformers, tiny and random, under lowtri and under eager.

    python tests/transformers/sweep.py [--record] [MODEL_TYPE...]

prints a line of JSON for each type. Each runs in its own process, with bounded time and memory.
--record also writes the verdicts to verdicts.json, with which the tests compare.
"""

import argparse
import contextlib
import copy
import gc
import json
import multiprocessing
import resource
import signal
import warnings
from pathlib import Path

import tiny_configs
import tiny_inputs
import tiny_models
import torch
import transformers
from comparison import compare, failure

SECONDS = 180  # of processor time, for one model type
SECONDS_TO_BUILD = 6
BYTES = 8 << 30
RECORD = Path(__file__).with_name("verdicts.json")


class NoModel(Exception):
    """The type is only a part of another's config."""


class TooSlow(BaseException):
    """Not an Exception, so that no attempt along the way swallows it."""


class Refused(Exception):
    """lowtri turns the model down as it is loaded, so there is nothing to run."""


@contextlib.contextmanager
def time_limit(seconds):
    def interrupt(*_):
        raise TooSlow

    signal.signal(signal.SIGPROF, interrupt)
    signal.setitimer(signal.ITIMER_PROF, seconds)
    try:
        yield
    finally:
        signal.setitimer(signal.ITIMER_PROF, 0)


def check_outline(model_class, fields):
    """Tries a model without its weights, which costs next to nothing."""
    size = tiny_models.build(model_class, fields, "eager", "meta").num_parameters()
    try:
        tiny_models.build(model_class, fields, "lowtri", "meta")
    except Exception as error:
        if failure(error)[0] == "refused":
            raise Refused(error) from None
    if size > tiny_models.MOST_PARAMETERS:
        raise MemoryError(f"{size} parameters")


def first_that_runs(model_type):
    failures = []
    if not (classes := tiny_models.model_classes(model_type)):
        raise NoModel
    main_class = classes[0]
    for fields in tiny_configs.candidates(model_type):
        for model_class in list(classes):
            try:
                with time_limit(SECONDS_TO_BUILD):
                    check_outline(model_class, fields)
                    eager = tiny_models.enliven(tiny_models.build(model_class, fields, "eager"))
                    return fields, eager, tiny_inputs.inputs_for(eager)
            except Refused:
                if model_class is main_class:  # another may be a mere part, such as an encoder
                    raise
            except (Exception, TooSlow) as error:
                failures.append(f"{type(error).__name__}: {error}"[:120])
                hopeless = isinstance(error, tiny_inputs.NoInputs | TooSlow)
                if hopeless or "required positional" in str(error):
                    classes.remove(model_class)
    raise LookupError(" | ".join(dict.fromkeys(failures)))


@torch.no_grad()
def examine(model_type, report):
    """Reports the verdicts of the default config, then those of each switch."""
    try:
        fields, eager, kinds = first_that_runs(model_type)
    except (NoModel, Refused) as outcome:
        report("begun", "default")
        refused = isinstance(outcome, Refused)
        return report("done", {"loading": failure(*outcome.args) if refused else ("no model", "")})
    report("begun", "default")
    verdicts = compare(eager, fields, kinds)
    lively = all(verdict != "unstable" for verdict, _ in verdicts.values())
    if not lively:
        verdicts = compare(tiny_models.build(type(eager), fields, "eager"), fields, kinds)
    report("done", verdicts)
    for name, value in tiny_configs.switches(fields):
        tiny_configs.flip(changed := copy.deepcopy(fields), name, value)
        try:
            eager = tiny_models.build(type(eager), changed, "eager")
        except Exception:
            continue
        report("begun", f"{name}={value}")
        report("done", compare(tiny_models.enliven(eager) if lively else eager, changed, kinds))


def confined(model_type, pipe):
    resource.setrlimit(resource.RLIMIT_CPU, (SECONDS, SECONDS))
    resource.setrlimit(resource.RLIMIT_DATA, (BYTES, BYTES))
    try:
        examine(model_type, lambda *message: pipe.send(message))
    except Exception as error:
        pipe.send(("failed", str(error)[:400]))


def overall(cases):
    """A type is served only if lowtri ran and matched in every use, under every switch."""
    found = {verdict for case in cases.values() for verdict, _ in case.values()}
    default = {verdict for verdict, _ in cases.get("default", {}).values()}
    if "wrong" in found:
        return "wrong"
    if not default:
        return "not built"
    if differs := found & {"unstable", "as sdpa"}:
        return max(differs)
    if "served" in default:
        return "served" if found == {"served"} else "served in part"
    return next(each for each in ("no model", "refused", "not reached") if each in default)


def judge(model_type):
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    child = context.Process(target=confined, args=(model_type, theirs))
    child.start()
    theirs.close()
    cases, case, note = {}, None, None
    try:
        while ours.poll(4 * SECONDS):  # a child that only waits uses no processor time
            kind, content = ours.recv()
            if kind == "begun":
                case = content
            elif kind == "done":
                cases[case], case = content, None
            else:
                note = content
    except EOFError:
        pass
    child.kill()
    child.join()
    if case:  # eager had run, so the blame is lowtri's until shown otherwise
        cases[case] = {"process": ("wrong", note or "crashed, or ran out of time or memory")}
    return {"type": model_type, "verdict": overall(cases), "note": note, "cases": cases}


def record(verdicts):
    """Types that were not run keep their verdicts, if transformers still has them."""
    known = json.loads(RECORD.read_text())["verdicts"] | verdicts
    kept = {name: known[name] for name in sorted(known) if name in transformers.CONFIG_MAPPING}
    content = {"transformers": transformers.__version__, "verdicts": kept}
    RECORD.write_text(json.dumps(content, indent=1) + "\n")


def main():
    parser = argparse.ArgumentParser(usage=__doc__)
    parser.add_argument("--record", action="store_true")
    parser.add_argument("model_types", nargs="*")
    options = parser.parse_args()
    torch.set_num_threads(1)  # OpenMP's threads would not survive the fork
    warnings.simplefilter("ignore")
    transformers.logging.set_verbosity(transformers.logging.CRITICAL)
    # Whatever a first model loads lazily is then loaded once, not in every child.
    first_that_runs("llama")[1].generate(tiny_inputs.tokens(), max_new_tokens=1)
    gc.freeze()  # or each child would copy the pages that its collector walks
    verdicts = {}
    for model_type in options.model_types or sorted(transformers.CONFIG_MAPPING.keys()):
        print(json.dumps(result := judge(model_type)), flush=True)
        verdicts[model_type] = result["verdict"]
    if options.record:
        record(verdicts)


if __name__ == "__main__":
    main()
