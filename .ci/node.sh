# shellcheck shell=bash
# Sourced by the checks that run programs from npm. It puts Node 22 or newer on
# PATH and exports NPM_DIR, a folder whose node_modules holds the packages below.
# Whatever is missing is installed outside the checkout and kept for later runs.

node_is_recent() {
	node -e 'process.exit(parseInt(process.versions.node) >= 22 ? 0 : 1)' 2>/dev/null
}

node_setup() {
	local -r cache="${XDG_CACHE_HOME:-$HOME/.cache}/gomcp-ci"
	local -ra packages=(
		@modelcontextprotocol/client@2.6.0
		@modelcontextprotocol/conformance@0.2.0-alpha.12
		@modelcontextprotocol/sdk@1.32.2
		@modelcontextprotocol/server@2.6.0
		@modelcontextprotocol/server-everything@2026.8.31
		@modelcontextprotocol/server-filesystem@2026.8.31
		@types/node@22.20.8
		@types/ws@8.18.2
		typescript@7.1.2
		ws@8.23.4
	)
	local package

	node_is_recent || export PATH="$cache/node/bin:$PATH"
	if ! node_is_recent; then
		if ! command -v micromamba >/dev/null; then
			echo "this check needs Node 22 or newer on PATH, or micromamba to install it" >&2
			return 1
		fi
		micromamba create -y -q -p "$cache/node" -c conda-forge nodejs=22 >&2 || return
		hash -r
	fi

	export NPM_DIR="$cache/npm"
	for package in "${packages[@]}"; do
		if ! grep -qsF "\"version\": \"${package##*@}\"" "$NPM_DIR/node_modules/${package%@*}/package.json"; then
			mkdir -p "$NPM_DIR" || return
			npm install --prefix "$NPM_DIR" --save-exact --ignore-scripts --no-audit --no-fund "${packages[@]}" >&2
			return
		fi
	done
}

node_setup
