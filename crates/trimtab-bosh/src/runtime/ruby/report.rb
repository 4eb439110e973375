# frozen_string_literal: true

# How a result or a failure reaches whoever started this program.
module Trimtab
  # Its message ends up in the deployment's status, so it holds no value of a property.
  class Failure < StandardError; end

  # The container's termination message, unless the caller names another file.
  MESSAGE_FILE = ENV.fetch('TRIMTAB_MESSAGE_FILE', '/dev/termination-log')

  def self.report(text)
    File.write(MESSAGE_FILE, text)
  end

  def self.log(text)
    warn "trimtab: #{text}"
  end

  # Ends the program at once, from any thread.
  def self.fail_with(message)
    log(message)
    report(message)
  ensure
    exit!(1)
  end

  def self.reporting_failure
    yield
  rescue Failure, SystemCallError => e
    fail_with(e.message)
  rescue StandardError, ScriptError => e
    # Any other message may quote the object that it is about.
    fail_with("trimtab's runtime failed with #{e.class} at #{e.backtrace.first}")
  end

  # Runs the block, and says in a failure where it happened.
  def self.within(place)
    yield
  rescue Failure, SystemCallError => e
    raise Failure, "#{place}: #{e.message}"
  end
end
