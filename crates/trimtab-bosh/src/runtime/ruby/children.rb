# frozen_string_literal: true

require 'rbconfig'

module Trimtab
  # Starts programs, and collects each one that ends: as process 1, this inherits all orphans.
  class Children
    # What BOSH's agent gives to scripts, and what the command `bpm` needs.
    SCRIPT_ENVIRONMENT = { 'PATH' => '/usr/sbin:/usr/bin:/sbin:/bin', 'TRIMTAB_RUBY' => RbConfig.ruby }.freeze

    def self.describe(status)
      return "exited with code #{status.exitstatus}" if status.exited?

      "was killed by SIG#{Signal.signame(status.termsig)}"
    end

    def initialize
      @statuses = {}
      @wakes, @waker = IO.pipe
      trap('CHLD') { wake }
    end

    # No shell is involved, whatever the arguments hold. An error names `what`, since a rendered
    # command may hold a value.
    def spawn(what, command, environment = SCRIPT_ENVIRONMENT, **options)
      program, *arguments = command
      pid = Process.spawn(environment, [program, program], *arguments, in: File::NULL, **options)
      @statuses[pid] = nil
      pid
    rescue SystemCallError => e
      raise Failure, "cannot run #{what}: #{e.class.new.message}; check the image and the job's spec"
    end

    # How a child has ended, or nil.
    def status(pid)
      @statuses[pid]
    end

    def running
      @statuses.select { |_, status| status.nil? }.keys
    end

    def signal(name, pid)
      Process.kill(name, pid) unless status(pid)
    rescue Errno::ESRCH
      # It has just ended.
    end

    def wake
      @waker.write_nonblock('.', exception: false)
    end

    # Returns after `seconds`, or once a child has ended or `wake` was called.
    def wait(seconds)
      @wakes.read_nonblock(4096) if IO.select([@wakes], nil, nil, seconds)
      while (pid, status = Process.wait2(-1, Process::WNOHANG))
        @statuses[pid] = status if @statuses.key?(pid)
      end
    rescue Errno::ECHILD
      # None is left.
    end
  end
end
