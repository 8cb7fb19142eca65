# Sourced by the scripts beside it: finds or makes the virtual environment, and sets $python.
# NODEPLUGIN_VENV names an environment to use as it is, in place of .venv.

checkout=$(cd "$(dirname "${BASH_SOURCE[0]}")/.." && pwd)
venv=${NODEPLUGIN_VENV:-$checkout/.venv}
python=$venv/bin/python
export PYTHONPATH=$checkout/hack${PYTHONPATH:+:$PYTHONPATH}
export PATH=$PATH:/usr/sbin:/sbin

# Under sudo, leave nothing of root's in a user's clone.
if [[ -n ${SUDO_UID:-} && ! -O $checkout ]]; then
    export PYTHONDONTWRITEBYTECODE=1 MYPY_CACHE_DIR=/dev/null RUFF_NO_CACHE=true
    export HYPOTHESIS_STORAGE_DIRECTORY=${XDG_CACHE_HOME:-$HOME/.cache}/nodeplugin-hypothesis
    export PYTEST_ADDOPTS="-p no:cacheprovider ${PYTEST_ADDOPTS:-}"
fi

die() {
    echo "error: $*" >&2
    exit 1
}

apt_install() {
    [[ $EUID == 0 ]] || die "install $* (apt-get install $*), or run this as root"
    echo "installing $*" >&2
    apt-get -qq update >&2 || true # one broken third-party source must not stop us
    DEBIAN_FRONTEND=noninteractive apt-get -qq -o DPkg::Lock::Timeout=300 \
        install --no-install-recommends "$@" >/dev/null
}

# Prints the first Python that is new enough and can make an environment with pip in it.
usable_python() {
    local name
    for name in python3 python3.{14,13,12,11}; do
        if "$name" -c 'import ensurepip, sys; sys.exit(sys.version_info < (3, 11))' 2>/dev/null; then
            echo "$name"
            return
        fi
    done
    return 1
}

make_venv() {
    usable_python >/dev/null || apt_install python3-venv ca-certificates
    usable_python >/dev/null || apt_install python3.11-venv # Ubuntu 22.04's python3 is 3.10
    local base
    base=$(usable_python) || die "found no Python 3.11 or later"
    "$base" -m venv --clear "$venv"
}

if [[ -z ${NODEPLUGIN_VENV:-} ]] && ! cmp -s "$checkout/pyproject.toml" "$venv/installed.toml"; then
    "$python" -m pip --version >/dev/null 2>&1 || make_venv
    echo "installing the Python packages into $venv" >&2
    "$python" -m pip install --quiet --disable-pip-version-check --editable "$checkout[dev]" >&2
    cp "$checkout/pyproject.toml" "$venv/installed.toml"
    [[ -O $checkout ]] || chown -hR --reference="$checkout" "$venv"
fi
