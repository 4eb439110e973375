# frozen_string_literal: true

# What runs in a release's image, and under `trimtab bosh render`. It uses only Ruby's standard
# library. A Pod may start this version with the group.json of any earlier one.

Encoding.default_external = Encoding::UTF_8
$stdout.sync = true

require_relative 'commands'

Trimtab.reporting_failure { Trimtab::Commands.public_send(*ARGV) }
