"""Public Python names. A line is MODULE:NAME, and then the parameters of a def or a class."""

import ast
import functools
import inspect
import pkgutil
import re


def collect(public):
    """`public` holds modules, and single names as MODULE:NAME."""
    for entry in public:
        paths = [entry]
        if ":" not in entry:
            module = pkgutil.resolve_name(entry)
            names = {*_defined(_source(module)), *getattr(module, "__all__", ())}
            paths = [f"{entry}:{name}" for name in names if not name.startswith("_")]
        for path in paths:
            value = pkgutil.resolve_name(path)
            members = _members(value) if inspect.isclass(value) else ()
            yield from map(describe, [path, *(f"{path}.{member}" for member in members)])


def describe(path):
    """Raises if there is no such name."""
    module, _, name = path.partition(":")
    owner, _, member = name.partition(".")
    value = pkgutil.resolve_name(f"{module}:{owner}")
    if member:  # a field may exist only on instances
        if member in _members(value) and not hasattr(value, member):
            return path
        value = getattr(value, member)
    has_parameters = inspect.isclass(value) or (inspect.isroutine(value) and callable(value))
    if not has_parameters or getattr(value, "_is_protocol", False):
        return path
    try:
        parameters = _parameters(inspect.signature(value))
    except ValueError:  # an exception with no constructor of its own
        return path
    return f"{path} {'async ' * inspect.iscoroutinefunction(value)}({', '.join(parameters)})"


def why_broken(released):
    """None if code written against this line still works."""
    try:
        today = describe(released.split()[0])
    except (ImportError, AttributeError) as error:
        return str(error)
    if "(" not in released:
        return None
    (old_head, old), (new_head, new) = _split(released), _split(today)
    kept = [was in (now, now.partition("=")[0]) for was, now in zip(old, new, strict=False)]
    optional = [re.match(r"\*|\w+=", added) for added in new[len(old) :]]
    fits = old_head == new_head and len(new) >= len(old) and all(kept + optional)
    return None if fits else f"it is now {today}"


def _split(line):
    head, _, parameters = line.removesuffix(")").partition("(")
    return head, parameters.split(", ") if parameters else []


def _parameters(signature):
    """As in a def, with no annotations, and with `...` for a default that is not a plain value."""

    def bare(parameter):
        default = parameter.default
        plain = default is parameter.empty or isinstance(default, int | float | str | None)
        return parameter.replace(annotation=parameter.empty, default=default if plain else ...)

    text = str(inspect.Signature([bare(each) for each in signature.parameters.values()]))
    return _split(text.replace("=Ellipsis", "=..."))[1]


def _members(cls):
    """Methods, operators, fields and what it sets on `self`; with those of our base classes."""
    names = set()
    for base in (base for base in cls.__mro__ if base.__module__.startswith("nodeplugin")):
        source = _source(base).body[0]
        names.update(_defined(source))
        names.update(
            node.attr
            for node in ast.walk(source)
            if isinstance(node, ast.Attribute) and isinstance(node.ctx, ast.Store)
            if ast.unparse(node.value) == "self"
        )
    public = {name for name in names if not name.startswith("_") or name.endswith("__")}
    return public - {"__init__", "__post_init__", "__slots__"}


def _defined(scope):
    for statement in scope.body:
        if isinstance(statement, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield statement.name
        elif isinstance(statement, ast.Assign | ast.AnnAssign):
            for target in getattr(statement, "targets", None) or [statement.target]:
                yield from (node.id for node in ast.walk(target) if isinstance(node, ast.Name))


@functools.cache
def _source(module_or_class):
    return ast.parse(inspect.getsource(module_or_class))
