#   make install PREFIX=/usr/local DESTDIR=     programs, library, header, pkg-config file, Python module, man pages
#   make dist                                   a source tarball, in build/
#   make commands-page                          rewrite docs/commands.md from the programs' --help
PREFIX ?= /usr/local
BINDIR ?= $(PREFIX)/bin
LIBDIR ?= $(PREFIX)/lib
INCLUDEDIR ?= $(PREFIX)/include
MANDIR ?= $(PREFIX)/share/man
# Where Python looks under PREFIX, if it does.
PYTHONDIR ?= $(shell $(PYTHON) -c 'import site, sys; lib = sys.argv[1].rstrip("/") + "/lib/"; \
	known = site.getsitepackages() + [site.getusersitepackages()]; \
	print(next((path for path in known if path.startswith(lib)), lib + "python3/site-packages"))' "$(PREFIX)")
VERSION := $(shell sed -n 's/.*DPT_VERSION "\(.*\)"/\1/p' support/version.h)
comma := ,

ABOUT_compile := turn a single-device net into a data-parallel plan
ABOUT_data := build an LMDB from images or arrays
ABOUT_inspect := describe a plan, a net or a checkpoint
ABOUT_run := run a data-parallel plan

# $(call man_page,NAME) is one line of a recipe.
define man_page
help2man --no-info --source="dpt $(VERSION)" --name="$(ABOUT_$(1))" -o "$(DESTDIR)$(MANDIR)/man1/dpt-$(1).1" \
	$(BUILD)/bin/dpt-$(1)

endef

# dpt-run and libdpt each look for the CUDA module from their own folder, which by default leads to the same place.
install_module = install -C -D -t "$(DESTDIR)$(1)/../lib/dpt" $(CUDA_MODULE)

.PHONY: commands-page dist install
install: all
	@case "$(PREFIX)" in /*) ;; *) echo "error: expected an absolute PREFIX, found '$(PREFIX)'" >&2; exit 1;; esac
	install -D -t "$(DESTDIR)$(BINDIR)" $(PROGRAMS)
	install -D -t "$(DESTDIR)$(LIBDIR)" $(LIBRARY)
	ln -sf $(SONAME) "$(DESTDIR)$(LIBDIR)/libdpt.so"
	$(if $(CUDA_MODULE),$(call install_module,$(BINDIR)) && $(call install_module,$(LIBDIR)))
	install -D -m 644 -t "$(DESTDIR)$(INCLUDEDIR)" runtime/library/dpt.h
	install -D -m 644 -t "$(DESTDIR)$(PYTHONDIR)/dpt" $(PYTHON_FILES)
	@$(call link_python,$(DESTDIR)$(PYTHONDIR)/dpt,$(DESTDIR)$(LIBDIR),$(DESTDIR)$(BINDIR))
	@install -d "$(DESTDIR)$(LIBDIR)/pkgconfig" "$(DESTDIR)$(MANDIR)/man1"
	@printf '%s\n' 'libdir=$(LIBDIR)' 'includedir=$(INCLUDEDIR)' 'Name: dpt' 'Version: $(VERSION)' \
		'Description: Runs data-parallel plans of neural nets' 'Cflags: -I"$${includedir}"' \
		'Libs: -L"$${libdir}" $(if $(filter /usr,$(PREFIX)),,"-Wl$(comma)-rpath$(comma)$${libdir}") -ldpt' \
		>"$(DESTDIR)$(LIBDIR)/pkgconfig/dpt.pc"
	@$(foreach name,$(PROGRAMS:$(BUILD)/bin/dpt-%=%),$(call man_page,$(name)))
	@sed -i '/^.SH EXAMPLES/a .nf' "$(DESTDIR)$(MANDIR)"/man1/dpt-*.1
	@chmod 644 "$(DESTDIR)$(LIBDIR)/pkgconfig/dpt.pc" "$(DESTDIR)$(MANDIR)"/man1/dpt-*.1

SHIPPED := $(wildcard .ci .clang-format .clang-tidy .gitignore LICENSE Makefile *.md pyproject.toml \
	compiler docs examples formats passes proto runtime support test tools)
dist:
	@mkdir -p $(BUILD)
	tar -czf $(BUILD)/dpt-$(VERSION).tar.gz --transform='s,^,dpt-$(VERSION)/,S' --sort=name --owner=0 --group=0 \
		--numeric-owner --exclude=__pycache__ $(SHIPPED)

commands-page: $(PROGRAMS)
	PATH="$(abspath $(BUILD))/bin:$$PATH" tools/dev/pages/commands >$(BUILD)/commands.md
	cp $(BUILD)/commands.md docs/commands.md
